# Selective inlining: Julia's optimised IR for a method, in which certain calls have not been inlined, at any depth.
#
# A new `AbstractInterpreter` could forbid inlining, but it would infer all of Base afresh. So this uses Julia's own
# interpreter and its cache. Cached code is taken as it is unless its line table shows that it has inlined such a call.
# Then the method is inferred again, and between inference and optimisation each call's `CallInfo` is edited: a call
# that must stay is flagged `noinline`, and a callee that has inlined one is replaced by a version of itself that was
# treated in the same way. If `exp` must stay, and `g(x) = exp(x) + 1`, the IR of `f(x) = 2 * g(x)` is:
#
#     Julia's own                               Here
#     %1 = mul_float(x, 369.33)                 %1 = invoke exp(x)
#     ... the rest of exp's body ...            %2 = add_float(%1, 1.0)
#     %60 = mul_float(2.0, %59)                 %3 = mul_float(2.0, %2)
#
# Nothing that is inferred again enters Julia's cache, and constant propagation works as it does in Julia.

const MAX_INLINING_DEPTH = 100

"The state of selective inlining in one world. The four functions below take their answers from the `policy`."
mutable struct SelectiveInference{Policy}
    const world::UInt
    const policy::Policy
    # Julia's own, or that of a GPU's back end.
    const interpreter::Compiler.AbstractInterpreter
    # What the results depend on, in the form of the edges of a `CodeInfo`.
    const edges::Vector{Any}
    const known_edges::IdSet{Any}
    # The answers of `has_inlined_too_much`, by address, because hashing a `DebugInfo` walks its whole tree.
    const checked_lines::Dict{Ptr{Cvoid}, Bool}
    # Keeps those addresses from being used again.
    const roots::Vector{Any}
    # By `MethodInstance`, `InferenceResult` or `CodeInstance`. `nothing` marks a failure or work in progress.
    const replacements::IdDict{Any, Union{Nothing, InferenceResult}}
    # The answers of `reaches_rule`.
    const reached_rules::IdDict{CodeInstance, Bool}
    depth::Int
end

function SelectiveInference(world::UInt, policy, edges::Vector{Any}, @nospecialize(interpreter))
    interpreter === nothing && (interpreter = Compiler.NativeInterpreter(world))
    replacements = IdDict{Any, Union{Nothing, InferenceResult}}()
    known, lines, rules = IdSet{Any}(), Dict{Ptr{Cvoid}, Bool}(), IdDict{CodeInstance, Bool}()
    return SelectiveInference(world, policy, interpreter, edges, known, lines, Any[], replacements, rules, 0)
end

is_native(inference::SelectiveInference) = inference.interpreter isa Compiler.NativeInterpreter

"`in_compiler`, for a call that depends on the interpreter. The methods of a back end's are newer than that world."
function with_interpreter(inference::SelectiveInference, @nospecialize(call...))
    return is_native(inference) ? in_compiler(call...) : Base.invokelatest(call...)
end

function cached_code(inference::SelectiveInference, instance::MethodInstance)
    interpreter = inference.interpreter
    interpreter isa Compiler.NativeInterpreter && return get(Compiler.code_cache(interpreter), instance, nothing)
    return Base.invokelatest(get, Base.invokelatest(Compiler.code_cache, interpreter), instance, nothing)
end

# A back end's interpreter has the same lattice as Julia's.
new_result(instance::MethodInstance) = InferenceResult(instance, Compiler.fallback_lattice)

"Like `only_match`, in the interpreter's table, where a back end overrides methods."
function dispatched_match(inference::SelectiveInference, signature::DataType)::Union{Nothing, MethodMatch}
    is_native(inference) && return only_match(signature, inference.world)
    table = Base.invokelatest(Compiler.method_table, inference.interpreter)
    found = Base.invokelatest(Compiler.findall, signature, table)::Union{Nothing, Compiler.MethodLookupResult}
    (found === nothing || length(found.matches) != 1) && return nothing
    match = found.matches[1]::MethodMatch
    return match.fully_covers ? match : nothing
end

"`must_stay_a_call(inference, signature)`: whether such a call must not be inlined."
function must_stay_a_call end

"`must_stay_dynamic(inference, signature)`: whether it must not be resolved, folded or removed either."
function must_stay_dynamic end

"`may_fold_rules(inference)`: whether any rule exists that could give a slope to a constant result."
function may_fold_rules end

"`must_keep_finally(inference, method)`: whether the method has a `finally` block whose handler must stay."
function must_keep_finally end

"`--strip-metadata` leaves one table for all code, which names neither a method nor a line."
is_stripped(lines::DebugInfo) = !(lines.def isa MethodInstance) && isempty(lines.codelocs)

"Whether the code that this `DebugInfo` describes may have inlined a call that must stay."
function has_inlined_too_much(inference::SelectiveInference, @nospecialize(lines))::Bool
    lines isa DebugInfo || return false
    address = ccall(:jl_value_ptr, Ptr{Cvoid}, (Any,), lines)
    haskey(inference.checked_lines, address) && return inference.checked_lines[address]
    answer = is_stripped(lines) || has_inlined_too_much(inference, lines.linetable)
    for inlined in lines.edges
        answer && break
        callee = (inlined::DebugInfo).def
        answer = callee isa MethodInstance &&
            (must_stay_a_call(inference, callee.specTypes) || must_keep_finally(inference, callee.def))
        answer = answer || has_inlined_too_much(inference, inlined)
    end
    push!(inference.roots, lines)
    return inference.checked_lines[address] = answer
end

function has_inlined_too_much(inference::SelectiveInference, lines::Compiler.DebugInfoStream)::Bool
    return has_inlined_too_much(inference, lines.linetable)
end

"Whether optimised code with these `lines`, which was inferred as `code`, may have inlined or folded a call that must stay."
function has_lost_calls(inference::SelectiveInference, @nospecialize(lines), code::CodeInstance)::Bool
    return has_inlined_too_much(inference, lines) || reaches_rule(inference, code)
end

"""
Appends a list of edges, leaving out single edges that are there already. In such a list a number `n` starts a group of
`2 + abs(n)` entries, and a type starts a pair.
"""
function add_edges!(inference::SelectiveInference, edges::Vector{Any})
    i = 1
    while i <= length(edges)
        edge = edges[i]
        count = edge isa Int ? 2 + abs(edge) : edge isa Type ? 2 : 1
        if count > 1 || !(edge in inference.known_edges)
            count == 1 && push!(inference.known_edges, edge)
            append!(inference.edges, view(edges, i:(i + count - 1)))
        end
        i += count
    end
    return nothing
end

"Julia's own result for `instance`. The inference then depends on it."
function infer(inference::SelectiveInference, instance::MethodInstance)::Union{Nothing, CodeInstance}
    code = with_interpreter(
        inference,
        Compiler.typeinf_ext,
        inference.interpreter,
        instance,
        Compiler.SOURCE_MODE_NOT_REQUIRED,
    )
    code isa CodeInstance || return nothing
    depend_on!(inference, instance, code)
    return code
end

"Adds an edge that does not claim that dispatch picks the method of `instance`."
function depend_on!(
    inference::SelectiveInference,
    instance::MethodInstance,
    edge::Union{MethodInstance, CodeInstance} = instance,
)
    edge in inference.known_edges && return nothing
    push!(inference.known_edges, edge)
    push!(inference.edges, (instance.def::Method).sig, edge)
    return nothing
end

"The method instance that dispatch picks for a signature. The inference then depends on that choice."
function dispatch(inference::SelectiveInference, signature::DataType)::Union{Nothing, MethodInstance}
    match = dispatched_match(inference, signature)
    match === nothing && return nothing
    instance = method_instance(match)
    add_edges!(inference, Any[instance])
    return instance
end

"""
Infers `result`, and gives its `InferenceState` or `nothing`. The results of the calls at the indices `hidden` are not
taken as constants. More are added to those, as `folded_calls.jl` describes.
"""
function inferred_frame!(inference::SelectiveInference, result::InferenceResult, hidden::Vector{Int})
    interpreter = inference.interpreter
    source = in_compiler(Compiler.retrieve_code_info, result.linfo, inference.world)
    source isa CodeInfo || return nothing
    must_keep_finally(inference, result.linfo.def::Method) && keep_finally_handlers!(source, result.linfo)
    foreach(index -> hide_result!(source, index), hidden)
    frame = with_interpreter(inference, Compiler.InferenceState, result, source, Compiler.CACHE_MODE_NULL, interpreter)
    frame isa Compiler.InferenceState || return nothing
    with_interpreter(inference, Compiler.typeinf, interpreter, frame)
    (Compiler.is_inferred(frame) && !(result.result isa Compiler.LimitedAccuracy)) || return nothing
    folded = filter!(!in(hidden), folded_rule_calls(inference, frame))
    if !isempty(folded)
        # Julia takes a result that has a type to be finished.
        result.result = nothing
        return inferred_frame!(inference, result, append!(hidden, folded))
    end
    foreach(index -> restore_call!(frame.src, index), hidden)
    return frame
end

"Infers and optimises `result` without touching Julia's cache. Returns whether that worked."
function infer_selectively!(inference::SelectiveInference, result::InferenceResult)::Bool
    interpreter, hidden = inference.interpreter, Int[]
    inference.depth < MAX_INLINING_DEPTH || return false
    frame = inferred_frame!(inference, result, hidden)
    frame === nothing && return false
    flags = frame.src.ssaflags
    inference.depth += 1
    for i in eachindex(frame.stmt_info)
        info = frame.stmt_info[i]
        if i in hidden || is_dynamic_call(inference, info)
            # As a dynamic call with unknown effects, it survives even if its result is constant.
            frame.stmt_info[i] = Compiler.NoCallInfo()
            flags[i] &= ~Compiler.IR_FLAGS_REMOVABLE
            continue
        end
        restricted = restricted_info(inference, info, flags[i])
        if restricted === nothing
            flags[i] = flags[i] & ~Compiler.IR_FLAG_INLINE | Compiler.IR_FLAG_NOINLINE
        else
            frame.stmt_info[i] = restricted
        end
    end
    inference.depth -= 1
    state = with_interpreter(inference, Compiler.OptimizationState, frame, interpreter)::Compiler.OptimizationState
    with_interpreter(inference, Compiler.optimize, interpreter, state, result)
    result.src = with_interpreter(inference, Compiler.ir_to_codeinf!, state)
    add_edges!(inference, getfield(getfield(state, :inlining), :edges)::Vector{Any})
    return true
end

function is_dynamic_call(inference::SelectiveInference, @nospecialize(info))
    info isa Compiler.ConstCallInfo && (info = info.call)
    return info isa Compiler.MethodMatchInfo && must_stay_dynamic(inference, info.atype)
end

"The information with which a call may be inlined safely, or `nothing` if it must not be."
function restricted_info(inference::SelectiveInference, @nospecialize(info), flag::UInt32)
    if info isa Compiler.MethodResultPure
        inner = restricted_info(inference, info.info, flag)
        return inner === nothing ? nothing : Compiler.MethodResultPure(inner)
    elseif info isa Compiler.UnionSplitApplyCallInfo && length(info.infos) == 1
        return restricted_splat(inference, info.infos[1], flag)
    elseif info isa Compiler.InvokeCallInfo
        result = code_to_inline(inference, info.match, info.result, flag)
        result === false && return nothing
        return Compiler.InvokeCallInfo(info.edge, info.match, result, info.atype)
    elseif info isa Compiler.OpaqueClosureCallInfo
        return nothing
    end
    call = info isa Compiler.ConstCallInfo ? info.call : info
    call isa Union{Compiler.MethodMatchInfo, Compiler.UnionSplitInfo} || return info
    results = Union{Nothing, Compiler.ConstResult}[]
    for split in (call isa Compiler.UnionSplitInfo ? call.split : [call])
        for match in split.results.matches
            known = info isa Compiler.ConstCallInfo ? info.results[length(results) + 1] : nothing
            result = code_to_inline(inference, match::MethodMatch, known, flag)
            result === false && return nothing
            push!(results, result)
        end
    end
    return Compiler.ConstCallInfo(call, results)
end

function restricted_splat(inference::SelectiveInference, info::Compiler.ApplyCallInfo, flag::UInt32)
    call = restricted_info(inference, info.call, flag)
    call === nothing && return nothing
    for iteration in info.arginfo
        iteration === nothing && continue
        for (i, step) in enumerate(iteration.each)
            restricted = restricted_info(inference, step.info, flag)
            restricted === nothing && return nothing
            iteration.each[i] = Compiler.CallMeta(step.rt, step.exct, step.effects, restricted)
        end
    end
    return Compiler.UnionSplitApplyCallInfo([Compiler.ApplyCallInfo(call, info.arginfo)])
end

"""
What to inline for one matching method, where `known` is the result of constant propagation or `nothing`. The answer is
`known` if that is safe, or else a replacement, or `false` if the call must not be inlined.
"""
function code_to_inline(inference::SelectiveInference, match::MethodMatch, @nospecialize(known), flag::UInt32)
    (must_stay_a_call(inference, match.spec_types) || must_keep_finally(inference, match.method)) && return false
    (known isa Compiler.ConcreteResult || Compiler.is_stmt_noinline(flag)) && return known
    if known isa Compiler.SemiConcreteResult
        Compiler.is_declared_noinline(match.method) && !Compiler.is_stmt_inline(flag) && return known
        has_lost_calls(inference, known.ir.debuginfo, known.edge) || return known
        types = spread_varargs(known.ir.argtypes, match.method)
        types === nothing && return false
        return replacement_result(inference, types, InferenceResult(known.edge.def, types, nothing), known.edge)
    elseif known === nothing
        instance = method_instance(match)
        code = cached_code(inference, instance)
        code isa CodeInstance || return known
        would_inline(@atomic(:monotonic, code.inferred), flag) || return known
        has_lost_calls(inference, code.debuginfo, code) || return known
        return replacement_result(inference, instance, new_result(instance), code)
    end
    old = known isa Compiler.ConstPropResult ? known.result : (known::Compiler.VolatileInferenceResult).inf_result
    source = old.src
    would_inline(source, flag) || return known
    source isa CodeInfo || return false
    has_lost_calls(inference, source.debuginfo, old.ci_as_edge) || return known
    fresh = InferenceResult(old.linfo, copy(old.argtypes), old.overridden_by_const)
    return replacement_result(inference, known isa Compiler.ConstPropResult ? old : old.linfo, fresh, old.ci_as_edge)
end

function would_inline(@nospecialize(source), flag::UInt32)
    source isa Union{CodeInfo, String} || return source isa IRCode
    return Compiler.is_stmt_inline(flag) || Compiler.is_inlineable(source)
end

"Undoes the gathering of trailing arguments into a tuple."
function spread_varargs(types::Vector{Any}, method::Method)::Union{Nothing, Vector{Any}}
    spread = types[1:(method.nargs)]
    method.isva || return spread
    rest = pop!(spread)
    count = Compiler.nfields_tfunc(Compiler.fallback_lattice, rest)
    count isa Core.Const || return nothing
    for i in 1:(count.val::Int)
        push!(spread, Compiler.getfield_tfunc(Compiler.fallback_lattice, rest, Core.Const(i)))
    end
    return spread
end

"Infers `fresh` selectively, once for each `key`, and returns it as code to inline, or `false`."
function replacement_result(
    inference::SelectiveInference,
    @nospecialize(key),
    fresh::InferenceResult,
    edge::CodeInstance,
)
    if !haskey(inference.replacements, key)
        inference.replacements[key] = nothing
        if infer_selectively!(inference, fresh)
            Compiler.set_inlineable!(fresh.src::CodeInfo, true)
            fresh.ci_as_edge = edge
            inference.replacements[key] = fresh
        end
    end
    result = inference.replacements[key]
    return result === nothing ? false : Compiler.ConstPropResult(result)
end

function cached_source(inference::SelectiveInference, code::CodeInstance)::Union{Nothing, CodeInfo}
    interpreter, source = inference.interpreter, @atomic(:monotonic, code.inferred)
    interpreter isa Compiler.NativeInterpreter && (source = get(interpreter.codegen, code, source))
    source isa String && return Base._uncompressed_ir(code, source)
    return source isa CodeInfo ? copy(source) : nothing
end

"The selectively inlined code of `code`, as a copy that the caller may change."
function selective_source(inference::SelectiveInference, code::CodeInstance)::CodeInfo
    instance = code.def::MethodInstance
    source = has_lost_calls(inference, code.debuginfo, code) || must_keep_finally(inference, instance.def) ?
        nothing :
        cached_source(inference, code)
    if source === nothing
        if !haskey(inference.replacements, code)
            result = new_result(instance)
            infer_selectively!(inference, result) ||
                refuse(
                    "Write a rule for this function, or mark it with `EnzymeRules.inactive`.",
                    "Julia cannot infer the code of ",
                    instance,
                )
            inference.replacements[code] = result
        end
        source = copy((inference.replacements[code]::InferenceResult).src::CodeInfo)
    end
    source.min_world = source.max_world = inference.world
    return source
end

# Optimised Julia IR in which no protected call has been inlined.
#
# Julia's own cached code is used where it has inlined nothing protected, which its line tables
# show unless they were stripped. Other code is inferred again, and each callee that it would inline is replaced by a
# version of that callee which was treated in the same way.

const MAX_INLINING_DEPTH = 100

mutable struct Inference
    const world::UInt
    const interpreter::Compiler.NativeInterpreter
    const edges::Vector{Any}
    const known_edges::IdSet{Any}
    const listed::IdDict{Any, Bool}
    const protections::IdDict{Any, Symbol}
    # By the address of a `DebugInfo`, because hashing its contents walks the whole tree.
    const tainted::Dict{Ptr{Cvoid}, Bool}
    const roots::Vector{Any}
    # By `MethodInstance` or `InferenceResult`. `nothing` marks a failure or work in progress.
    const replacements::IdDict{Any, Union{Nothing, InferenceResult}}
    depth::Int
    const inactive_types::IdDict{Any, Bool}
end

function Inference(world::UInt)
    return Inference(
        world,
        Compiler.NativeInterpreter(world),
        table_edges(world),
        IdSet{Any}(),
        IdDict{Any, Bool}(),
        IdDict{Any, Symbol}(),
        Dict{Ptr{Cvoid}, Bool}(),
        Any[],
        IdDict{Any, Union{Nothing, InferenceResult}}(),
        0,
        IdDict{Any, Bool}(),
    )
end

function protection(inference::Inference, @nospecialize(signature))::Symbol
    call = Base.unwrap_unionall(signature)
    (call isa DataType && !isempty(call.parameters)) || return :none
    F = Base.rewrap_unionall(call.parameters[1], signature)
    F isa Type || return :none
    haskey(inference.listed, F) || (inference.listed[F] = is_listed(F, inference.world))
    inference.listed[F] || return :none
    if !haskey(inference.protections, signature)
        used = Any[]
        inference.protections[signature] = protection(signature, inference.world, used)
        # The edges of the tables see new methods. Only an edge to an instance sees its method deleted.
        for match in used
            depend_on!(inference, Compiler.specialize_method(match::MethodMatch)::MethodInstance)
        end
    end
    return inference.protections[signature]
end

function must_stay_a_call(inference::Inference, @nospecialize(signature))
    answer = protection(inference, signature)
    return answer !== :none && answer !== :inactive_noinl
end

"`--strip-metadata` leaves one table for all code, which names neither a method nor a line."
is_stripped(lines::DebugInfo) = !(lines.def isa MethodInstance) && isempty(lines.codelocs)

"Whether the code that this `DebugInfo` describes may have a protected call inlined into it."
function is_tainted(inference::Inference, @nospecialize(lines))::Bool
    lines isa DebugInfo || return false
    address = ccall(:jl_value_ptr, Ptr{Cvoid}, (Any,), lines)
    haskey(inference.tainted, address) && return inference.tainted[address]
    tainted = is_stripped(lines) || is_tainted(inference, lines.linetable)
    for inlined in lines.edges
        tainted && break
        callee = (inlined::DebugInfo).def
        tainted = callee isa MethodInstance &&
            (must_stay_a_call(inference, callee.specTypes) || has_finally(callee.def))
        tainted = tainted || is_tainted(inference, inlined)
    end
    push!(inference.roots, lines)
    return inference.tainted[address] = tainted
end

function is_tainted(inference::Inference, lines::Compiler.DebugInfoStream)::Bool
    return is_tainted(inference, lines.linetable)
end

"Copies edges, leaving out repeats of the common kind. A number starts a group, and a type a pair."
function add_edges!(inference::Inference, edges::Vector{Any})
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

"Julia's own result for `instance`, which becomes an edge."
function infer(inference::Inference, instance::MethodInstance)::Union{Nothing, CodeInstance}
    code = in_compiler(Compiler.typeinf_ext, inference.interpreter, instance, Compiler.SOURCE_MODE_NOT_REQUIRED)
    code isa CodeInstance || return nothing
    depend_on!(inference, instance, code)
    return code
end

"Adds an edge that does not claim that dispatch picks the method of `instance`."
function depend_on!(
    inference::Inference,
    instance::MethodInstance,
    edge::Union{MethodInstance, CodeInstance} = instance,
)
    edge in inference.known_edges && return nothing
    push!(inference.known_edges, edge)
    push!(inference.edges, (instance.def::Method).sig, edge)
    return nothing
end

"The method instance that dispatch picks for a signature, which becomes an edge."
function dispatch(inference::Inference, signature::DataType)::Union{Nothing, MethodInstance}
    match = only_match(signature, inference.world)
    match === nothing && return nothing
    instance = Compiler.specialize_method(match)::MethodInstance
    add_edges!(inference, Any[instance])
    return instance
end

"Whether a call of these values has no method, or one whose generator throws."
function lacks_code(values::Memory{Any})::Bool
    applicable(values...) || return true
    world = Base.tls_world_age()
    match = only_match(Base.typesof(values...), world)
    (match === nothing || isdefined(match.method, :source)) && return false
    instance = Compiler.specialize_method(match)::MethodInstance
    return in_compiler(Compiler.get_staged, instance, world) === nothing
end

"Infers and optimises `result` without touching Julia's cache. Returns whether that worked."
function infer_protected!(inference::Inference, result::InferenceResult)::Bool
    interpreter = inference.interpreter
    inference.depth < MAX_INLINING_DEPTH || return false
    source = lowered_code(result.linfo, inference.world)
    source === nothing && return false
    frame = in_compiler(Compiler.InferenceState, result, source, :no, interpreter)
    frame isa Compiler.InferenceState || return false
    in_compiler(Compiler.typeinf, interpreter, frame)
    (Compiler.is_inferred(frame) && !(result.result isa Compiler.LimitedAccuracy)) || return false
    flags = frame.src.ssaflags
    inference.depth += 1
    for i in eachindex(frame.stmt_info)
        info = frame.stmt_info[i]
        if is_call_with_rule(inference, info)
            # As a dynamic call with unknown effects, it survives even if its result is constant.
            frame.stmt_info[i] = Compiler.NoCallInfo()
            flags[i] &= ~Compiler.IR_FLAGS_REMOVABLE
            continue
        end
        guarded = protect(inference, info, flags[i])
        if guarded === nothing
            flags[i] = flags[i] & ~Compiler.IR_FLAG_INLINE | Compiler.IR_FLAG_NOINLINE
        else
            frame.stmt_info[i] = guarded
        end
    end
    inference.depth -= 1
    state = Compiler.OptimizationState(frame, interpreter)
    in_compiler(Compiler.optimize, interpreter, state, result)
    result.src = in_compiler(Compiler.ir_to_codeinf!, state)
    add_edges!(inference, state.inlining.edges)
    return true
end

function is_call_with_rule(inference::Inference, @nospecialize(info))
    info isa Compiler.ConstCallInfo && (info = info.call)
    return info isa Compiler.MethodMatchInfo && protection(inference, info.atype) === :rule
end

"The information with which a call may be inlined safely, or `nothing` if it must not be."
function protect(inference::Inference, @nospecialize(info), flag::UInt32)
    if info isa Compiler.MethodResultPure
        inner = protect(inference, info.info, flag)
        return inner === nothing ? nothing : Compiler.MethodResultPure(inner)
    elseif info isa Compiler.UnionSplitApplyCallInfo && length(info.infos) == 1
        return protect_splat(inference, info.infos[1], flag)
    elseif info isa Compiler.InvokeCallInfo
        result = protect_result(inference, info.match, info.result, flag)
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
            result = protect_result(inference, match::MethodMatch, known, flag)
            result === false && return nothing
            push!(results, result)
        end
    end
    return Compiler.ConstCallInfo(call, results)
end

function protect_splat(inference::Inference, info::Compiler.ApplyCallInfo, flag::UInt32)
    call = protect(inference, info.call, flag)
    call === nothing && return nothing
    for iteration in info.arginfo
        iteration === nothing && continue
        for (i, step) in enumerate(iteration.each)
            guarded = protect(inference, step.info, flag)
            guarded === nothing && return nothing
            iteration.each[i] = Compiler.CallMeta(step.rt, step.exct, step.effects, guarded)
        end
    end
    return Compiler.UnionSplitApplyCallInfo([Compiler.ApplyCallInfo(call, info.arginfo)])
end

"What to inline for one matching method: `known`, a replacement, or `false` for nothing at all."
function protect_result(inference::Inference, match::MethodMatch, @nospecialize(known), flag::UInt32)
    (must_stay_a_call(inference, match.spec_types) || has_finally(match.method)) && return false
    (known isa Compiler.ConcreteResult || Compiler.is_stmt_noinline(flag)) && return known
    if known isa Compiler.SemiConcreteResult
        Compiler.is_declared_noinline(match.method) && !Compiler.is_stmt_inline(flag) && return known
        is_tainted(inference, known.ir.debuginfo) || return known
        types = spread_varargs(known.ir.argtypes, match.method)
        types === nothing && return false
        return protected_result(inference, types, InferenceResult(known.edge.def, types, nothing), known.edge)
    elseif known === nothing
        instance = Compiler.specialize_method(match)::MethodInstance
        code = get(Compiler.code_cache(inference.interpreter), instance, nothing)
        code isa CodeInstance || return known
        would_inline(@atomic(:monotonic, code.inferred), flag) || return known
        is_tainted(inference, code.debuginfo) || return known
        lattice = Compiler.typeinf_lattice(inference.interpreter)
        return protected_result(inference, instance, InferenceResult(instance, lattice), code)
    end
    old = known isa Compiler.ConstPropResult ? known.result : (known::Compiler.VolatileInferenceResult).inf_result
    source = old.src
    would_inline(source, flag) || return known
    source isa CodeInfo || return false
    is_tainted(inference, source.debuginfo) || return known
    fresh = InferenceResult(old.linfo, copy(old.argtypes), old.overridden_by_const)
    return protected_result(inference, known isa Compiler.ConstPropResult ? old : old.linfo, fresh, old.ci_as_edge)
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

function protected_result(inference::Inference, @nospecialize(key), fresh::InferenceResult, edge::CodeInstance)
    if !haskey(inference.replacements, key)
        inference.replacements[key] = nothing
        if infer_protected!(inference, fresh)
            Compiler.set_inlineable!(fresh.src::CodeInfo, true)
            fresh.ci_as_edge = edge
            inference.replacements[key] = fresh
        end
    end
    result = inference.replacements[key]
    return result === nothing ? false : Compiler.ConstPropResult(result)
end

function cached_source(inference::Inference, code::CodeInstance)::Union{Nothing, CodeInfo}
    source = get(inference.interpreter.codegen, code, @atomic(:monotonic, code.inferred))
    source isa String && return Base._uncompressed_ir(code, source)
    return source isa CodeInfo ? copy(source) : nothing
end

"A copy of the optimised code of `code` that the caller may change."
function protected_source(inference::Inference, code::CodeInstance)::CodeInfo
    instance = code.def::MethodInstance
    source = is_tainted(inference, code.debuginfo) || has_finally(instance.def) ?
        nothing :
        cached_source(inference, code)
    if source === nothing
        result = InferenceResult(instance, Compiler.typeinf_lattice(inference.interpreter))
        infer_protected!(inference, result) ||
            refuse(
                "Write a rule for this function, or mark it with `EnzymeRules.inactive`.",
                "Julia cannot infer the code of ",
                instance,
            )
        source = result.src::CodeInfo
    end
    source.min_world = source.max_world = inference.world
    return source
end

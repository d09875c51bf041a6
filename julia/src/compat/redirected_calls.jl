# Copies the lowered source of a method into a generated function `(self, call...)`, and sends its calls through that
# same function, as Cassette.jl does:
#
#     g(x) = h(x) + 1        =>        self(g, x) = self(+, self(h, x), 1)
#
# A generator runs only for concrete types. So a call on abstract types stays as it is, or is left to run-time dispatch.

"The function that a call of lowered code names by a constant global, or else `nothing`."
function named_function(source::CodeInfo, @nospecialize(f), world::UInt)
    f isa SSAValue && (f = source.code[f.id])
    f isa QuoteNode && return f.value
    f isa GlobalRef || return f isa Function ? f : nothing
    is_named = Base.invoke_in_world(world, isconst, f) && Base.invoke_in_world(world, isdefinedglobal, f.mod, f.name)
    return is_named ? Base.invoke_in_world(world, getglobal, f.mod, f.name) : nothing
end

call_dynamically(f::F, args::Vararg{Any, N}) where {F, N} = Base.inferencebarrier(f)(args...)

"""
What a call of `frame` must go through: `redirect`, `call_dynamically`, or `nothing`. `is_affected(edges)` says whether a
call with these edges would differ if it were redirected.
"""
function redirection(@nospecialize(is_affected), redirect::Function, frame::Compiler.InferenceState, index::Int)
    info = frame.stmt_info[index]
    # Inference has not reached this call, but may once the others are redirected.
    info isa Compiler.NoCallInfo && return frame.ssavaluetypes[index] === Any ? nothing : redirect
    inner = info
    while inner isa Union{Compiler.MethodResultPure, Compiler.ConstCallInfo}
        inner = inner isa Compiler.ConstCallInfo ? inner.call : inner.info
    end
    inner isa Compiler.MethodMatchInfo && Base.isdispatchtuple(inner.atype) && return redirect
    edges = Any[]
    in_compiler(Compiler.add_edges!, edges, info)
    is_affected(edges)::Bool || return nothing
    inner isa Compiler.UnionSplitApplyCallInfo && return redirect
    return inner isa Union{Compiler.MethodMatchInfo, Compiler.UnionSplitInfo} ? call_dynamically : nothing
end

"""
The source of `instance` with its calls redirected, or `nothing` if it has none that can be copied. Its function comes
after the first `skipped` entries of `call`.
"""
function redirected_source(
    @nospecialize(is_affected),
    redirect::Function,
    instance::MethodInstance,
    skipped::Int,
    world::UInt,
)::Union{Nothing, CodeInfo}
    source, interpreter = in_compiler(Compiler.retrieve_code_info, instance, world), Compiler.NativeInterpreter(world)
    source isa CodeInfo && !any(value -> value isa TypeVar, instance.sparam_vals) || return nothing
    result = InferenceResult(instance, Compiler.typeinf_lattice(interpreter))
    frame = in_compiler(Compiler.InferenceState, result, copy(source), Compiler.CACHE_MODE_NULL, interpreter)
    frame isa Compiler.InferenceState || return nothing
    in_compiler(Compiler.typeinf, interpreter, frame)
    for (index, statement) in enumerate(source.code)
        call = call_in(statement)
        call === nothing && continue
        f = named_function(source, call.args[1], world)
        f isa Core.Builtin && f !== Core._apply_iterate && continue
        through = redirection(is_affected, redirect, frame, index)
        through === nothing && continue
        f === Core._apply_iterate ?
            (call.args[1:3] = Any[splat_through, through, call.args[3]]) :
            pushfirst!(call.args, through)
    end
    isempty(finally_starts(source)) || (keep_finally_handlers!(source, instance).inlining = 0x02)
    method, count = instance.def::Method, length((instance.specTypes::DataType).parameters)
    fixed, prologue = Int(source.nargs) - source.isva, Any[]
    append!(prologue, (Expr(:call, getfield, Core.SlotNumber(2), skipped + i) for i in 1:count))
    append!(prologue, (Expr(:(=), Core.SlotNumber(2 + i), SSAValue(i)) for i in 1:fixed))
    rest = Expr(:call, tuple, SSAValue.((fixed + 1):count)...)
    source.isva && push!(prologue, Expr(:(=), Core.SlotNumber(3 + fixed), rest))
    return prepend_prologue!(source, method, Any[instance.sparam_vals...], prologue)
end

@inline function splat_through(through::T, f::F, collections::Vararg{Any, N}) where {T, F, N}
    return Core._apply_iterate(iterate, through, (f,), collections...)
end

"""
Completes what a generator returns for `(self, call...)` in place of `method`. Inference limits recursion by method, and
would otherwise take each nested call of the generated function for one.
"""
function standing_for!(source::CodeInfo, method::Union{Nothing, Method}, edges::Vector{Any}, world::UInt)
    source.nargs, source.isva, source.method_for_inference_limit_heuristics = 2, true, method
    source.edges, source.min_world, source.max_world = edges, world, typemax(UInt)
    return source
end

"The edges of inferred code."
edges_of(code::CodeInstance)::Core.SimpleVector = @atomic :monotonic code.edges

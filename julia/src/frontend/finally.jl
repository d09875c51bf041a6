# Julia removes the handler of a `finally` block whose `try` block cannot throw. But a derivative of
# that block may be refused, so such a method is inferred again with a call that seems to throw.

@noinline may_be_refused() = Base.compilerbarrier(:const, false)::Bool ? error() : -1

"The positions of the statements `state = -1`, with which lowering starts the `try` block of a `finally`."
function finally_starts(source::CodeInfo)::Vector{Int}
    code = source.code
    is_start(i::Int) = code[i - 1] isa Core.EnterNode && Meta.isexpr(code[i], :(=)) && code[i].args[2] === -1
    return filter(is_start, 2:length(code))
end

"Julia's own library needs none of this: its `finally` blocks surround calls that may throw, or release locks."
function has_finally(method::Method)::Bool
    !is_library(method.module) && isdefined(method, :source) || return false
    return method.source !== nothing && !isempty(finally_starts(Base.uncompressed_ir(method)))
end

"The lowered code of `instance`, in which each `finally` block is needed."
function lowered_code(instance::MethodInstance, world::UInt)::Union{Nothing, CodeInfo}
    source = in_compiler(Compiler.retrieve_code_info, instance, world)
    source isa CodeInfo && has_finally(instance.def::Method) || return source
    for i in finally_starts(source)
        source.code[i] = Expr(:(=), source.code[i].args[1], Expr(:call, may_be_refused))
    end
    return source
end

# Julia removes the handler of a `finally` block whose `try` block cannot throw. The derivative of that block
# can throw, since it may be refused. So such a method is inferred again with a call that seems to throw:
#
#     enter catch              enter catch
#     state = -1        =>     state = may_be_refused()

"Returns `-1`. The front end puts that number back in place of the call, after inference."
@noinline may_be_refused() = Base.compilerbarrier(:const, false)::Bool ? error() : -1

"The positions of the statements `state = -1`, with which lowering starts the `try` block of a `finally`."
function finally_starts(source::CodeInfo)::Vector{Int}
    code = source.code
    is_start(i::Int) = code[i - 1] isa Core.EnterNode && Meta.isexpr(code[i], :(=)) && code[i].args[2] === -1
    return filter(is_start, 2:length(code))
end

function has_finally(method::Method)::Bool
    return isdefined(method, :source) &&
        method.source !== nothing &&
        !isempty(finally_starts(Base.uncompressed_ir(method)))
end

"Makes the `try` block of each `finally` in lowered code seem to throw."
function keep_finally_handlers!(source::CodeInfo)
    for i in finally_starts(source)
        source.code[i] = Expr(:(=), source.code[i].args[1], Expr(:call, may_be_refused))
    end
    return source
end

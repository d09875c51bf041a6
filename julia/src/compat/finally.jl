# Julia removes the handler of a `finally` block whose `try` block cannot throw. The derivative of that block
# can throw, since it may be refused. So such a method is inferred again with a call that seems to throw:
#
#     enter catch              enter catch
#     state = -1        =>     state = may_be_refused()
#     step = 1                 step = 1
#                              may_stop()
#
# Inference lets a handler see only the values that variables have where something can throw. So another such call
# follows each assignment.

"Returns `-1`. The front end puts that number back in place of the call, after inference."
@noinline may_be_refused() = Base.compilerbarrier(:const, false)::Bool ? error() : -1

"Does nothing. The front end removes the call."
@noinline may_stop() = Base.compilerbarrier(:const, false)::Bool ? error() : nothing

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

"Inserts `may_stop()` before the statements at these `positions`. A jump to one of them goes to the new call."
function insert_stops!(source::CodeInfo, instance::MethodInstance, positions::BitSet)
    (; code, ssaflags), count = source, length(source.code)
    moved, labels = Int[i in positions for i in 1:count], Int[i - 1 in positions for i in 1:count]
    Compiler.renumber_ir_elements!(code, moved, labels)
    lines = Compiler.DebugInfoStream(instance, source.debuginfo, count)
    for i in reverse!(collect(positions))
        insert!(code, i, Expr(:call, may_stop))
        insert!(ssaflags, i, 0)
        splice!(lines.codelocs, (3i - 2):(3i - 3), Int32[i, 0, 0])
    end
    source.ssavaluetypes, source.debuginfo = length(code), DebugInfo(lines, length(code))
    return source
end

"Makes the `try` block of each `finally` in lowered code seem to throw."
function keep_finally_handlers!(source::CodeInfo, instance::MethodInstance)
    code, stops = source.code, BitSet()
    for start in finally_starts(source)
        code[start] = Expr(:(=), code[start].args[1], Expr(:call, may_be_refused))
        for i in (start + 1):((code[start - 1]::Core.EnterNode).catch_dest - 2)
            statement = code[i]
            # Nothing can be refused once the state has been set again.
            is_variable = Meta.isexpr(statement, :(=)) && statement.args[1] !== code[start].args[1]
            is_variable && push!(stops, i + 1)
            # A refusal skips an inner `catch` block, which must pass on what it has seen.
            statement isa Core.EnterNode && statement.catch_dest > 0 && push!(stops, statement.catch_dest)
        end
    end
    return insert_stops!(source, instance, stops)
end

# Finds writes through a second name that `ignore_derivatives` or an inactive function has returned for an argument.
#
# The second name has a shadow of its own, so the first one's shadow does not follow such a write. The engine is told
# which parts of the result are written, and refuses a later use of their old derivatives
# (`engine/inactive/aliases.jl`):
#
#     y = ignore_derivatives(s)      =>      y = ignore_derivatives(s)
#                                            call_watched(will_write, (((:u, Some(:)),), ()), y, s)
#     y.u[1] = 0.0                           y.u[1] = 0.0
#
# A *path* leads from the result to such a part. Each step is a field, or `:` for any element or field. A last
# step `Some(step)` is a store there, and without one all that the part reaches may be written. `alias_search.jl` finds
# the paths. They come with the stores of `holder_fields.jl`.
#
# The engine ignores an object that turns out to be no second name. So wherever one may come out of a call, in its
# result, an argument or a constant, the search starts again. The engine also remembers the second names that it has been
# told of, and from then on asks for searches of each call that it dispatches (`dispatched_writes.jl`).

"""
A value that may hold a second name at the end of some steps. In a summary, `ReturnNode()` stands for the result. A
`HolderField` stands for that field of any object.
"""
const Holding = Pair{Any, Tuple}

"Whether a call itself may give a second name for an argument."
function is_naming(inference::Inference, callee::MethodInstance)::Bool
    call = callee.specTypes
    call isa DataType && cached_call_kind(inference, call) !== :none || return false
    return call.parameters[1] === typeof(ignore_derivatives) || is_declared(call, inference.world)
end

"Where a function of the user's may leave second names for its caller."
function holdings(graph::CallGraph, instance::MethodInstance)::Vector{Holding}
    (; inference, second_names) = graph
    haskey(second_names, instance) && return second_names[instance]
    found = second_names[instance] = Holding[]
    call = Base.unwrap_unionall(instance.specTypes)::DataType
    is_plain = !is_library((instance.def::Method).module) && cached_call_kind(inference, instance.specTypes) === :none
    has_source = is_plain && any(T -> !(T isa Type) || has_mutable_floats(T), call.parameters)
    code = has_source ? infer(inference, instance) : nothing
    (code === nothing || has_constant_result(code) || code.rettype === Union{}) && return found
    is_effect_free(code) && !has_mutable_floats(code.rettype) && return found
    for (index, current) in enumerate(Compat.selective_source(inference, code).code)
        callee = Meta.isexpr(current, :invoke) ? method_instance(current.args[1]) : nothing
        callee isa MethodInstance && (is_naming(inference, callee) || !isempty(holdings(graph, callee))) || continue
        ir = inferred_ir(inference, code)
        for holding in holdings_after(graph, ir, index, callee)
            union!(found, search_after(inference, ir, index, holding)[2])
        end
    end
    return found
end

"Where the call at `index` may leave second names, in the terms of its caller."
function holdings_after(graph::CallGraph, ir::IRCode, index::Int, callee::MethodInstance)::Vector{Holding}
    arguments, method, found = call_arguments(ir.stmts.stmt[index]), callee.def::Method, Holding[]
    if is_naming(graph.inference, callee)
        is_alias = may_alias_arguments(ir, index, arguments) && !returns_new_objects(graph.inference, callee)
        return is_alias ? push!(found, SSAValue(index) => ()) : found
    end
    for (holder, steps) in holdings(graph, callee)
        if !(holder isa Argument)
            push!(found, (holder isa ReturnNode ? SSAValue(index) : holder) => steps)
        elseif !(method.isva && holder.n == method.nargs)
            push!(found, arguments[holder.n] => steps)
        elseif !isempty(steps) && steps[1] isa Int
            push!(found, arguments[holder.n + steps[1] - 1] => Base.tail(steps))
        end
    end
    return found
end

function may_alias_arguments(ir::IRCode, index::Int, arguments::Vector{Any})::Bool
    return has_mutable_floats(type_at(ir, index)) && any(value -> has_mutable_floats(type_of(ir, value)), arguments)
end

"Whether a call is known to return only objects that it has made."
function returns_new_objects(inference::Inference, target::MethodInstance)::Bool
    code = infer(inference, target)
    (code === nothing || has_constant_result(code)) && return false
    ir = inferred_ir(inference, code)
    is_old(@nospecialize(exit)) = exit isa ReturnNode && isdefined(exit, :val) && is_old_with_floats(ir, exit.val)
    return !any(is_old, ir.stmts.stmt)
end

"Searches what follows the statement at `index`. Gives the frame, and where the function leaves the second name."
function search_after(inference::Inference, ir::IRCode, index::Int, (holder, steps)::Holding)
    frame = AliasFrame(AliasSearch(inference; fields = HolderField[]), ir, index)
    holder isa HolderField ?
        start_at_field!(frame.search, holder) :
        hold!(frame, holder, AliasPart[AliasPart(steps, steps)])
    returned, start = search_writes!(frame, index + 1), first_successor(ir, index)
    start <= index && union!(returned, search_writes!(frame, start))
    left = Holding[ReturnNode() => part.outer for part in returned]
    for (value, parts) in frame.parts
        value isa Argument && append!(left, Holding[value => part.outer for part in parts])
    end
    for (object, parts) in frame.search.globals
        object isa GlobalRef || append!(left, Holding[QuoteNode(object) => part.outer for part in parts])
    end
    append!(left, Holding[field => () for field in keys(frame.search.holders)])
    return frame, left
end

"Announces the writes to the second names that a rewritten call may have given. It is a naming if it has no `target`."
function announce_alias_writes!(cursor::Cursor, @nospecialize(target::Union{Nothing, MethodInstance}))
    (; graph, caller, index), inference = cursor, cursor.graph.inference
    is_own = target === nothing || is_naming(inference, target)
    may_give = is_own ?
        has_mutable_floats(statement_type(cursor)) :
        !cursor.is_cold && !isempty(holdings(graph, target))
    may_give || return nothing
    # The statements before this one have been rewritten, and a loop may lead back to them.
    ir = inferred_ir(inference, caller.inferred)
    arguments = call_arguments(ir.stmts.stmt[index])
    found = target !== nothing ?
        holdings_after(graph, ir, index, target) :
        may_alias_arguments(ir, index, arguments) ? Holding[SSAValue(index) => ()] : Holding[]
    result = nothing
    for holding in found
        frame, left = search_after(inference, ir, index, holding)
        (; search), is_result = frame, holding.first === SSAValue(index)
        foreach(later -> push!(graph.alias_dispatches, (caller, later)), frame.dispatches)
        # The engine must know a second name that goes where this search does not. Only a call's result can be new to it.
        is_left(holding::Holding) = !(holding.first isa ReturnNode) || caller === graph.callees[1]
        is_lost = !isempty(frame.dispatches) ||
            any(is_left, left) ||
            any(key -> key isa GlobalRef, keys(search.globals))
        stores = alias_stores(search)
        isempty(search.written) && isempty(stores) && !(is_result && is_lost) && continue
        result = @something result insert_before!(cursor.ir, index, statement(cursor), statement_type(cursor))
        sources = is_result ? filter(value -> has_mutable_floats(type_of(ir, value)), arguments) : Any[]
        holder = is_result ? result : holding.first isa HolderField ? QuoteNode(holding.first) : holding.first
        operands = Any[will_write, QuoteNode((Tuple(search.written), Tuple(stores))), holder, sources...]
        insert_before!(cursor.ir, index, expression(:call, call_watched, operands), Any)
    end
    return result === nothing ? nothing : set_statement!(cursor, result)
end

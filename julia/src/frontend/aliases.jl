# Finds writes through a second name that `ignore_derivatives` or an inactive function has returned for an argument.
#
# The second name has a shadow of its own, so the first one's shadow does not follow such a write. The engine is told
# which parts of the result are written, and refuses a later use of their old derivatives
# (`engine/inactive/aliases.jl`):
#
#     y = ignore_derivatives(s)      =>      y = ignore_derivatives(s)
#                                            call_watched(will_write, ((:u,),), y, s)
#     y.u[1] = 0.0                           y.u[1] = 0.0
#
# A *path* leads from the result to such a part. Each step is a field, or `:` for the elements of an array.
# `alias_search.jl` finds the paths.
#
# The engine ignores a result that turns out to be no second name. So a function that may only return one is treated
# like the call that makes it.

"Whether a function of the user's may return what `ignore_derivatives` or an inactive function has given it."
function may_return_second_name(graph::CallGraph, instance::MethodInstance)::Bool
    (; inference, second_names) = graph
    haskey(second_names, instance) && return second_names[instance]
    second_names[instance] = false
    code = is_library((instance.def::Method).module) ? nothing : infer(inference, instance)
    code !== nothing && has_mutable_floats(code.rettype) && !has_constant_result(code) || return false
    ir = inferred_ir(inference, code)
    for index in 1:length(ir.stmts)
        current = ir.stmts.stmt[index]
        Meta.isexpr(current, :invoke) && has_mutable_floats(type_at(ir, index)) || continue
        callee = method_instance(current.args[1])::MethodInstance
        call = callee.specTypes
        is_second_name = cached_call_kind(inference, call) === :none ?
            may_return_second_name(graph, callee) :
            constant(ir, current.args[2]) === ignore_derivatives ||
                call isa DataType && is_declared(call, inference.world)
        is_second_name && return second_names[instance] = true
    end
    return false
end

"`announce_alias_writes!` for a rewritten call of a method that is differentiated."
function announce_returned_alias!(cursor::Cursor, target::MethodInstance, arguments::Vector{Any})
    has_source = any(argument -> has_mutable_floats(type_of(cursor.ir, argument)), arguments)
    has_source && !cursor.is_cold && may_return_second_name(cursor.graph, target) || return nothing
    return announce_alias_writes!(cursor, nothing, arguments)
end

"Whether a call is known to return only objects that it has made."
Base.@nospecializeinfer function returns_new_objects(
    inference::Inference,
    @nospecialize(target::Union{Nothing, MethodInstance}),
)::Bool
    code = target === nothing ? nothing : infer(inference, target)
    (code === nothing || has_constant_result(code)) && return false
    ir = inferred_ir(inference, code)
    is_old(@nospecialize(exit)) = exit isa ReturnNode && isdefined(exit, :val) && is_old_with_floats(ir, exit.val)
    return !any(is_old, ir.stmts.stmt)
end

"Announces the writes to the result of a rewritten call, if that result may be an alias."
Base.@nospecializeinfer function announce_alias_writes!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    arguments::Vector{Any},
)
    (; ir, index), inference = cursor, cursor.graph.inference
    sources = filter(argument -> has_mutable_floats(type_of(ir, argument)), arguments)
    (isempty(sources) || !has_mutable_floats(statement_type(cursor))) && return nothing
    search = AliasSearch(inference, Set{Tuple}(), IdDict{Any, AliasParts}(), Dict())
    search_writes!(AliasFrame(search, ir, Dict(SSAValue(index) => [AliasPart((), ())])), index + 1)
    (isempty(search.written) || returns_new_objects(inference, target)) && return nothing
    result = insert_before!(ir, index, statement(cursor), statement_type(cursor))
    announcement = expression(
        :call,
        call_watched,
        Any[will_write, QuoteNode(Tuple(search.written)), result, sources...],
    )
    insert_before!(ir, index, announcement, Any)
    return set_statement!(cursor, result)
end

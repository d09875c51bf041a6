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
# A *path* leads from the result to such a part. Each step is a field, or `:` for the elements of an array. The search
# follows values through the function and into its callees, and finds only writes that certainly go to the result.

const MAX_ALIAS_FUNCTIONS = 40

"The paths found so far, and the callees that have been searched, each with its aliased arguments."
struct AliasSearch
    inference::Inference
    written::Set{Tuple}
    seen::Set{Tuple{CodeInstance, Dict{Any, Tuple}}}
end

const Container = Union{Array, GenericMemory, GenericMemoryRef}

"Functions whose result addresses the same elements as an operand."
const ADDRESSING = Any[Core.memoryrefnew, typeassert, Core.Intrinsics.bitcast, Core.Intrinsics.add_ptr]

"Functions that write to the elements of their first argument. All but the builtin are left to run-time dispatch."
const ELEMENT_WRITES = Any[Core.memoryrefset!, setindex!, fill!, copyto!, Broadcast.materialize!]

"The path of the first of `values` that has one."
function first_path(paths::Dict{Any, Tuple}, values::Vector{Any})::Union{Nothing, Tuple}
    position = findfirst(value -> value isa Union{SSAValue, Argument} && haskey(paths, value), values)
    return position === nothing ? nothing : paths[values[position]]
end

function field_path(ir::IRCode, path::Tuple, arguments::Vector{Any})::Union{Nothing, Tuple}
    type_of(ir, arguments[2]) <: Container && return path
    field = constant(ir, arguments[3])
    return field isa Union{Symbol, Int} ? (path..., field) : nothing
end

"The path of a statement's value, if that is a part of the alias."
function result_path(ir::IRCode, @nospecialize(current), paths::Dict{Any, Tuple})::Union{Nothing, Tuple}
    current isa Union{PiNode, PhiNode} && return first_path(paths, Compat.used_values(current))
    Meta.isexpr(current, :call) && length(current.args) > 1 || return nothing
    f, path = constant(ir, current.args[1]), first_path(paths, current.args[2:2])
    is_among(f, ADDRESSING) && return first_path(paths, current.args)
    path === nothing && return nothing
    (f === getfield || f === getproperty) && return field_path(ir, path, current.args)
    return f === Core.memoryrefget ? (path..., :) : nothing
end

"The path of the part that a statement writes itself."
function written_path(ir::IRCode, current::Expr, paths::Dict{Any, Tuple})::Union{Nothing, Tuple}
    if current.head === :foreigncall
        call = ForeignCall(current)
        return call.name in (:memmove, :memcpy, :memset) ? first_path(paths, call.arguments[1:1]) : nothing
    end
    current.head === :call && length(current.args) > 2 || return nothing
    f, path = constant(ir, current.args[1]), first_path(paths, current.args[2:2])
    path === nothing && return nothing
    (f === setfield! || f === setproperty!) && return field_path(ir, path, current.args)
    return is_among(f, ELEMENT_WRITES) ? path : nothing
end

"Searches the statements from `start` on. `paths` has the values that are known to be parts of the alias."
function search_writes!(search::AliasSearch, ir::IRCode, start::Int, paths::Dict{Any, Tuple})
    for index in start:length(ir.stmts)
        current, T = ir.stmts.stmt[index], type_at(ir, index)
        path = may_reach_floats(T) ? result_path(ir, current, paths) : nothing
        path === nothing || (paths[SSAValue(index)] = path)
        current isa Expr || continue
        written = written_path(ir, current, paths)
        written === nothing || push!(search.written, written)
        current.head === :invoke && search_callee!(search, current, paths)
    end
    return nothing
end

function search_callee!(search::AliasSearch, call::Expr, paths::Dict{Any, Tuple})
    instance, passed = method_instance(call.args[1])::MethodInstance, Dict{Any, Tuple}()
    method = instance.def::Method
    for position in 1:(method.nargs - method.isva)
        path = first_path(paths, call.args[(1 + position):(1 + position)])
        path === nothing || (passed[Argument(position)] = path)
    end
    code = isempty(passed) || length(search.seen) > MAX_ALIAS_FUNCTIONS ? nothing : infer(search.inference, instance)
    (code === nothing || is_effect_free(code) || in!((code, copy(passed)), search.seen)) && return nothing
    return search_writes!(search, inferred_ir(search.inference, code), 1, passed)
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

"Announces the writes to the result of a rewritten call without a derivative, if that result may be an alias."
Base.@nospecializeinfer function announce_alias_writes!(
    cursor::Cursor,
    @nospecialize(target::Union{Nothing, MethodInstance}),
    arguments::Vector{Any},
)
    (; ir, index), inference = cursor, cursor.graph.inference
    sources = filter(argument -> has_mutable_floats(type_of(ir, argument)), arguments)
    (isempty(sources) || !has_mutable_floats(statement_type(cursor))) && return nothing
    search = AliasSearch(inference, Set{Tuple}(), Set{Tuple{CodeInstance, Dict{Any, Tuple}}}())
    search_writes!(search, ir, index + 1, Dict{Any, Tuple}(SSAValue(index) => ()))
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

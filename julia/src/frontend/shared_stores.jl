# Follows each store by a test of the memory that an argument shares with a constant (`shadows/shared_stores.jl`). This is
# a second version of a derivative, which is compiled only for a call that may write to such memory.
#
#     memoryrefset!(ref, value)     =>     memoryrefset!(ref, value); check_shared(ref)
#     mul!(y, A, x)                 =>     mul!(y, A, x); check_shared()

"Whether a rewritten statement gives mutable floats to run-time dispatch or to a watched call."
function is_unseen_write(cursor::Cursor)::Bool
    (; ir), current = cursor, statement(cursor)
    !cursor.is_cold && Meta.isexpr(current, :call) || return false
    f = constant(ir, current.args[1])
    (f isa Core.Builtin && !is_among(f, CALLING_BUILTINS) || f === call_inactive || f === call_observed) && return false
    return f === call_watched || any(value -> has_mutable_floats(type_of(ir, value)), current.args)
end

"The arguments of the `check_shared` that must follow a statement which is not yet rewritten, or `nothing`."
function store_check(cursor::Cursor)::Union{Nothing, Vector{Any}}
    (; ir), current = cursor, statement(cursor)
    (cursor.is_cold || !(current isa Expr) || Compat.is_effect_free_at(ir, cursor.index)) && return nothing
    current.head === :foreigncall && return ForeignCall(current).name in COPYING_FUNCTIONS ? Any[] : nothing
    arguments = call_arguments(current)
    (isempty(arguments) || statement_type(cursor) === Union{}) && return nothing
    f = constant(ir, arguments[1])
    if f isa Core.Builtin && !is_among(f, CALLING_BUILTINS)
        is_writing_builtin(f) && length(arguments) > 2 || return nothing
        T = type_of(ir, arguments[2])
        if f === Core.Intrinsics.pointerset
            return isconcretetype(T) && isbitstype(eltype(T)) ? Any[arguments[2], arguments[4]] : nothing
        end
        return is_old_with_floats(ir, arguments[2]) ? Any[arguments[2]] : nothing
    end
    # A callee with a body has checks of its own.
    signature = signature_of(ir, arguments)
    (signature === nothing || all(T -> !has_mutable_floats(T), signature.parameters)) && return nothing
    is_plain = current.head === :invoke && cached_call_kind(cursor.graph.inference, signature) in (:none, :overlay)
    return is_plain ? nothing : Any[]
end

function check_after!(cursor::Cursor, arguments::Vector{Any})
    (; ir, index), call = cursor, Any[check_shared, arguments...]
    result = insert_before!(ir, index, statement(cursor), statement_type(cursor))
    call_natively!(cursor, nothing, signature_of(ir, call)::DataType, call)
    insert_before!(ir, index, statement(cursor), Nothing)
    return set_statement!(cursor, result)
end

# Inserts calls that report a statement to the engine or the core, and leaves the statement's own meaning unchanged.
# Most are checks that refuse a construct which would lose a derivative, such as an active float in a type parameter.
# The others report atomic accesses, which order the work of tasks.

"Inserts a call of one of this package's functions before the statement, with a body if it needs one."
function insert_call!(cursor::Cursor, arguments::Vector{Any})
    current, T = statement(cursor), cursor.ir.stmts.type[cursor.index]
    cursor.ir.stmts.type[cursor.index] = Any
    call_function!(cursor, arguments)
    call = statement(cursor)
    cursor.ir.stmts.stmt[cursor.index], cursor.ir.stmts.type[cursor.index] = current, T
    return insert_before!(cursor.ir, cursor.index, call, Meta.isexpr(call, :invoke) ? Nothing : Any)
end

"Inserts, for each of `values` that may hold floats, a run-time check that throws `refusal` if it is active."
function check_constants!(cursor::Cursor, refusal::Refusal, values::Vector{Any})
    for value in values
        holds_floats(type_of(cursor.ir, value)) && constant(cursor.ir, value) === nothing || continue
        call = Expr(:call, call_watched, require_constant, refusal, value)
        insert_before!(cursor.ir, cursor.index, call, Nothing)
    end
    return nothing
end

"""
Inserts checks that no active float is stored in a user's subtype of `Opaque`, which has no shadow. The opaque types of
Julia's library need no check: their floats only become text, or are moved by primitives.
"""
function check_opaque_fields!(cursor::Cursor, @nospecialize(T), values::Vector{Any})
    T isa DataType && T <: Opaque && !is_library(T) || return nothing
    return check_constants!(cursor, OPAQUE_FIELD, values)
end

"""
Marks the address that `unsafe_pointer_to_objref` turns into an object, so that the core refuses it if it is active. The
shadow would be an object that the garbage collector does not know of.
"""
function check_object_address!(cursor::Cursor, call::ForeignCall)
    call.types[1] <: Ptr || return nothing
    check = marker("address_of_object", Nothing, call.types, call.arguments)
    insert_before!(cursor.ir, cursor.index, check, Nothing)
    return nothing
end

"Refuses `ccall(\"extern name\", llvmcall, ...)` if nothing defines the name, since Julia's JIT would hang on it."
function check_links(cursor::Cursor, call::ForeignCall)
    # A name with a dot is an intrinsic or a marker, which a pass replaces.
    declared = match(r"^extern ([^.]+)$", string(call.symbol))
    (declared === nothing || Compat.can_link(String(declared[1]))) && return nothing
    return refuse(
        "Call it by `ccall` with its library, or give the Julia function around the call a rule.",
        "The external function `$(declared[1])` is not defined in this process, but the method ",
        instance_of(cursor.caller).def,
        " calls it.",
    )
end

const ATOMIC_STORES = Any[
    setfield!,
    swapfield!,
    replacefield!,
    setfieldonce!,
    Core.memoryrefset!,
    Core.memoryrefswap!,
    Core.memoryrefreplace!,
    Core.memoryrefsetonce!,
]

const ORDERINGS = Any[:monotonic, :acquire, :release, :acquire_release, :sequentially_consistent]

"""
Reports an `@atomic` access to the engine, because tasks may use it to wait for each other. A write is preceded by
`will_release`, and a read of an integer is followed by `has_acquired`.
"""
function announce_atomic!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})
    is_ordering(@nospecialize(value)) = is_among(constant(cursor.ir, value), ORDERINGS)
    any(is_ordering, arguments[3:end]) || return nothing
    T = type_of(cursor.ir, arguments[2])
    # The atomic fields in Julia's library belong to locks, channels and tasks, which the engine already follows.
    T isa DataType && (!is_library(T) || T <: AtomicMemoryRef) || return nothing
    announce(call...) = insert_before!(cursor.ir, cursor.index, Expr(:call, call_observed, call...), Nothing)
    is_store = is_among(f, ATOMIC_STORES)
    if is_store || f === modifyfield! || f === Core.memoryrefmodify!
        announce(will_release, arguments[2], is_store)
    elseif (f === getfield || f === Core.memoryrefget) && statement_type(cursor) <: Integer
        value = insert_before!(cursor.ir, cursor.index, statement(cursor), statement_type(cursor))
        announce(has_acquired, arguments[2], value)
        set_statement!(cursor, value)
    end
    return nothing
end

function check_builtin!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})
    cursor.is_cold && return nothing
    f === Core.apply_type && return check_constants!(cursor, TYPE_PARAMETER, arguments[3:end])
    check_cache_test!(cursor, f, arguments)
    return announce_atomic!(cursor, f, arguments)
end

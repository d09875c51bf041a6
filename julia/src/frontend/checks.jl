# Inserts calls that report a statement to the engine or the core, and leaves the statement's own meaning unchanged.
# Most are checks that refuse a construct which would lose a derivative, such as an active float in a type parameter.
# The others report atomic accesses, which order the work of tasks.

"Inserts a call of one of this package's functions before the statement, with a body if it needs one."
function insert_call!(site::Site, arguments::Vector{Any})
    current, T = statement(site), site.ir.stmts.type[site.index]
    site.ir.stmts.type[site.index] = Any
    call_function!(site, arguments)
    call = statement(site)
    site.ir.stmts.stmt[site.index], site.ir.stmts.type[site.index] = current, T
    return insert_before!(site.ir, site.index, call, Meta.isexpr(call, :invoke) ? Nothing : Any)
end

"Inserts, for each of `values` that may hold floats, a run-time check that throws `refusal` if it is active."
function check_constants!(site::Site, refusal::Refusal, values::Vector{Any})
    for value in values
        holds_floats(type_of(site.ir, value)) && constant(site.ir, value) === nothing || continue
        call = Expr(:call, call_watched, require_constant, refusal, value)
        insert_before!(site.ir, site.index, call, Nothing)
    end
    return nothing
end

"""
Inserts checks that no active float is stored in a user's subtype of `Opaque`, which has no shadow. The opaque types of
Julia's library need no check: their floats only become text, or are moved by primitives.
"""
function check_opaque_fields!(site::Site, @nospecialize(T), values::Vector{Any})
    T isa DataType && T <: Opaque && !is_library(T) || return nothing
    return check_constants!(site, OPAQUE_FIELD, values)
end

"""
Marks the address that `unsafe_pointer_to_objref` turns into an object, so that the core refuses it if it is active. The
shadow would be an object that the garbage collector does not know of.
"""
function check_object_address!(site::Site, call::ForeignCall)
    call.types[1] <: Ptr || return nothing
    check = marker("address_of_object", Nothing, call.types, call.arguments)
    insert_before!(site.ir, site.index, check, Nothing)
    return nothing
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
function announce_atomic!(site::Site, @nospecialize(f), arguments::Vector{Any})
    is_ordering(@nospecialize(value)) = is_among(constant(site.ir, value), ORDERINGS)
    any(is_ordering, arguments[3:end]) || return nothing
    T = type_of(site.ir, arguments[2])
    # The atomic fields in Julia's library belong to locks, channels and tasks, which the engine already follows.
    T isa DataType && (!is_library(T) || T <: AtomicMemoryRef) || return nothing
    announce(call...) = insert_before!(site.ir, site.index, Expr(:call, call_observed, call...), Nothing)
    is_store = is_among(f, ATOMIC_STORES)
    if is_store || f === modifyfield! || f === Core.memoryrefmodify!
        announce(will_release, arguments[2], is_store)
    elseif (f === getfield || f === Core.memoryrefget) && statement_type(site) <: Integer
        value = insert_before!(site.ir, site.index, statement(site), statement_type(site))
        announce(has_acquired, arguments[2], value)
        set_statement!(site, value)
    end
    return nothing
end

function check_builtin!(site::Site, @nospecialize(f), arguments::Vector{Any})
    site.is_cold && return nothing
    f === Core.apply_type && return check_constants!(site, TYPE_PARAMETER, arguments[3:end])
    check_cache_test!(site, f, arguments)
    return announce_atomic!(site, f, arguments)
end

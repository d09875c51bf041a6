# Replaces statements whose effect on shadows the core cannot see, such as calls into Julia's C runtime and reads of
# opaque objects. Most become calls of a `Primitive`, which the engine implements, or of a helper in
# `overlays/primitives.jl`.
#
#     getfield(task, :result)     =>     Primitive{:task_result}()(task)

"Replaces a `ccall` of one of `C_PRIMITIVES` by the `Primitive` of the same name."
function call_primitive!(cursor::Cursor, call::ForeignCall)
    (; name, types, arguments, roots) = call
    # The engine needs objects, so a typed pointer is replaced by the GC root of the `ccall` that it points into.
    position = findfirst(T -> T <: Ptr && T !== Ptr{Cvoid}, collect(Any, types))
    if position !== nothing
        is_owner(root) = type_of(cursor.ir, root) <: Union{Base.RefValue{eltype(types[position])}, MemoryRef{Any}}
        owners = filter(is_owner, roots)
        length(owners) == 1 || return nothing
        arguments[position] = owners[1]
    end
    return call!(cursor, Primitive{name}(), arguments)
end

"Replaces a `ccall` by the overlay of its `CFunction`, if there is one for the arguments' types."
function call_c_overlay!(cursor::Cursor, call::ForeignCall)::Bool
    (call.symbol === nothing || call.result !== Nothing) && return false
    f, owners = (CFunction{call.symbol}::DataType).instance, signature_of(cursor.ir, call.roots)
    signature = signature_of(cursor.ir, Any[overlay, f, call.arguments...])
    (signature !== nothing && Base.isdispatchtuple(signature) && isconcretetype(owners)) || return false
    isempty(matches(signature, cursor.graph.inference.world)) && return false
    roots = insert_before!(cursor.ir, cursor.index, expression(:call, tuple, call.roots), owners)
    call_function!(cursor, Any[call_rooted, roots, f, call.arguments...])
    return true
end

function rewrite_field_access!(cursor::Cursor, @nospecialize(f), arguments::Vector{Any})
    T = type_of(cursor.ir, arguments[2])
    T === Union{} && return nothing
    if f === setfield!
        T === WeakRef && call!(cursor, Primitive{:write_field}(), arguments[2:4])
        check_opaque_fields!(cursor, T, arguments[4:min(4, end)])
        return nothing
    end
    holds_floats(statement_type(cursor)) || return nothing
    is_inactive_type(cursor.graph.inference, T) && return cut_result!(cursor)
    T === Task &&
        constant(cursor.ir, arguments[3]) === :result &&
        return call!(cursor, Primitive{:task_result}(), arguments[2:2])
    T <: Union{WeakRef, ValueError} && return call!(cursor, Primitive{:read_field}(), arguments[2:3])
    # An opaque object is its own shadow. An ordinary read would therefore make the field's value its own shadow.
    T <: Opaque && return call!(cursor, call_inactive, arguments)
    # Julia reads a field at a run-time index from a boxed copy if the fields differ in type. `field_at` branches.
    is_varying = type_of(cursor.ir, arguments[3]) === Int && constant(cursor.ir, arguments[3]) === nothing
    (is_varying && isconcretetype(T) && !allequal(fieldtypes(T))) || return nothing
    any(i -> Base.isfieldatomic(T, i), 1:fieldcount(T)) && return nothing
    return call_in_place!(cursor, Any[field_at, arguments[2], arguments[3]])
end

"Leaves the statement's value as it is, without a derivative."
function cut_result!(cursor::Cursor)
    value = insert_before!(cursor.ir, cursor.index, statement(cursor), statement_type(cursor))
    return call_in_place!(cursor, Any[constant_field, value])
end

"Replaces `@cfunction` by an inactive call that makes the same function pointer at run time."
function rewrite_c_function!(cursor::Cursor, call::Expr)
    kind, f, result, types = call.args
    is_static = kind === Ptr{Cvoid} && f isa QuoteNode && isbits(f.value)
    (is_static && !any(Base.has_free_typevars, Any[result, types...])) ||
        refuse(
            "Make the pointer in a function that is marked with `EnzymeRules.inactive`.",
            "The method ",
            instance_of(cursor.caller).def,
            " uses `@cfunction` on a closure or with type parameters.",
        )
    known = (Val{f.value}::DataType).instance
    return call!(cursor, call_inactive, Any[c_function, known, result, tuple_type(Any[types...])])
end

"Tells the engine of the scope that a `try` block enters, as `ScopedValues.with` does."
function announce_scope!(cursor::Cursor, enter::Core.EnterNode)
    isdefined(enter, :scope) || return nothing
    call = Expr(:call, Primitive{:enter_scope}(), enter.scope)
    insert_before!(cursor.ir, cursor.index, call, Nothing)
    return nothing
end

"Tells the engine of the argument of `rethrow(e)`. `rethrow` gets no body, so the core does not see what it throws."
function announce_exception!(cursor::Cursor, arguments::Vector{Any})
    (length(arguments) == 2 && holds_floats(type_of(cursor.ir, arguments[2]))) || return nothing
    call = Expr(:call, Primitive{:will_throw}(), arguments[2])
    # The box that is recorded must be the one that is thrown.
    arguments[2] = insert_before!(cursor.ir, cursor.index, call, Any)
    return nothing
end

"""
Whether `call` is `DomainError(value, message)`, which the caller turns into a `new`. Base does not inline this
constructor, and on a path to a throw it would get no body, so that `value` would lose its derivative.
"""
function builds_domain_error(ir::IRCode, call::Expr)
    return length(call.args) == 4 &&
        constant(ir, call.args[2]) === DomainError &&
        type_of(ir, call.args[4]) <: AbstractString
end

# Stand-ins for the statements that move boxes, beside those for C functions in `compat/primitives.jl`. The front end
# puts them in place of the real statements, and the engine repeats each move on the shadows.

# A read of a field whose shadow is not where the shadow of its owner would have it.
(::Primitive{:read_field})(@nospecialize(x), @nospecialize(name)) = getfield(x, name)

function (::Primitive{:write_field})(@nospecialize(x), @nospecialize(name), @nospecialize(value))
    return setfield!(x, name, value)
end

# Comes before a block that runs with these scoped values.
(::Primitive{:enter_scope})(@nospecialize(scope)) = nothing

# Its result is thrown next.
(::Primitive{:will_throw})(@nospecialize(exception)) = exception

"Errors that Base builds around a value in code that has no derivative."
const ValueError = Union{DomainError, InexactError, BoundsError, TypeError, MethodError}

"Stands for `splatnew` on types that are known only at run time."
@generated function splat_new(::Type{T}, fields::Tuple) where {T}
    fieldcount(T) == fieldcount(fields) || return Expr(:splatnew, :T, :fields)
    return Expr(:new, T, (:(getfield(fields, $i)) for i in 1:fieldcount(T))...)
end

"Stands for `getfield` at a varying position, which Julia does on a boxed copy."
@generated function field_at(x, i::Int)
    cases = (:(i === $k && return getfield(x, $k)) for k in 1:fieldcount(x))
    return Expr(:block, cases..., :(throw(BoundsError(x, i))))
end

overlay(::typeof(deepcopy), x::Array{<:FloatNumber}) = copy(x)

const TYPE_PARAMETER = Refusal(
    "An active float is a parameter of a type, which has no derivative.",
    "Keep the float in a field.",
)

const OPAQUE_FIELD = Refusal(
    "An active float is put in a string or a lock, which has no derivative.",
    "Keep the float in a type that is neither an `AbstractString` nor an `AbstractLock`.",
)

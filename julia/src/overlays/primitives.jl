# Stand-ins for the parts of Julia's runtime that move boxes. The front end puts them in place of
# the real calls, and `runtime/primitives.jl` repeats each move on the shadows.

"Calling one has the effect of what it stands for."
struct Primitive{name} end

const Table = Memory{Any}

function (::Primitive{:jl_eqtable_get})(table::Table, @nospecialize(key), @nospecialize(default))
    return ccall(:jl_eqtable_get, Any, (Any, Any, Any), table, key, default)
end

function (::Primitive{:jl_eqtable_put})(table::Table, @nospecialize(key), @nospecialize(value), inserted::Ref{Cint})
    return @ccall jl_eqtable_put(table::Any, key::Any, value::Any, inserted::Ptr{Cint})::Table
end

function (::Primitive{:jl_eqtable_pop})(table::Table, @nospecialize(key), @nospecialize(default), found::Ref{Cint})
    return @ccall jl_eqtable_pop(table::Any, key::Any, default::Any, found::Ptr{Cint})::Any
end

function (::Primitive{:jl_idtable_rehash})(table::Table, size::Csize_t)
    return ccall(:jl_idtable_rehash, Table, (Any, Csize_t), table, size)
end

function (::Primitive{:jl_idset_put_key})(list::Table, @nospecialize(key), index::Ref{Int})
    return ccall(:jl_idset_put_key, Any, (Any, Any, Ptr{Int}), list, key, index)
end

function (::Primitive{:jl_idset_put_idx})(list::Table, @nospecialize(indices), index::Int)
    return ccall(:jl_idset_put_idx, Any, (Any, Any, Int), list, indices, index)
end

function (::Primitive{:jl_idset_pop})(list::Table, @nospecialize(indices), @nospecialize(key))
    return ccall(:jl_idset_pop, Int, (Any, Any, Any), list, indices, key)
end

function (::Primitive{:jl_new_struct_uninit})(@nospecialize(T))
    return ccall(:jl_new_struct_uninit, Any, (Any,), T)
end

function (::Primitive{:jl_set_nth_field})(@nospecialize(x), i::Csize_t, @nospecialize(value))
    return ccall(:jl_set_nth_field, Cvoid, (Any, Csize_t, Any), x, i, value)
end

function (::Primitive{:jl_new_structv})(@nospecialize(T), @nospecialize(fields), count::UInt32)
    return ccall(:jl_new_structv, Any, (Any, Ptr{Any}, UInt32), T, fields, count)
end

function (::Primitive{:jl_gc_new_weakref_th})(::Ptr{Cvoid}, @nospecialize(value))
    return WeakRef(value)
end

# A read of a field whose shadow is not where the shadow of its owner would have it.
(::Primitive{:read_field})(@nospecialize(x), @nospecialize(name)) = getfield(x, name)

function (::Primitive{:write_field})(@nospecialize(x), @nospecialize(name), @nospecialize(value))
    return setfield!(x, name, value)
end

# Comes before a block that runs with these scoped values.
(::Primitive{:enter_scope})(@nospecialize(scope)) = nothing

# Its result is thrown next.
(::Primitive{:will_throw})(@nospecialize(exception)) = exception

"The C functions that have a `Primitive`."
const C_PRIMITIVES = (
    :jl_eqtable_get,
    :jl_eqtable_put,
    :jl_eqtable_pop,
    :jl_idtable_rehash,
    :jl_idset_put_key,
    :jl_idset_put_idx,
    :jl_idset_pop,
    :jl_new_struct_uninit,
    :jl_set_nth_field,
    :jl_new_structv,
    :jl_gc_new_weakref_th,
)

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

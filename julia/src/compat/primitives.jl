# The C functions of Julia's runtime that Base calls to move boxes. The front end replaces each `ccall` of one by a call
# of its `Primitive`, which the engine can intercept. An address becomes the object that the `ccall` keeps alive for it.

"An operation of the runtime whose derivative the engine computes. Calling one does the operation itself."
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

# Caches that outlive a call. What an earlier call has left in one is a constant, although it stands for a
# function of its key. So a hit on such an entry is refused if the key is active. `runtime/caches.jl`
# knows which entries this call has made.

const LASTING_CACHE = Refusal(
    "An active float equals a key that a cache has kept from before the call, so the cached value has no derivative.",
    "Empty the cache before the call or make it inside the function, or use `ignore_derivatives(key)` if the value does not depend on the key.",
)

"Whether `holder` is a constant, and the call has not yet asked this of it and of `part`."
is_first_use(@nospecialize(holder), part::UInt) = false

@inline function check_key(table::AbstractDict, key)
    holds_floats(typeof(key)) || return nothing
    is_new = observed(is_first_use, table, key_hash(table, key))::Bool
    return is_new && haskey(table, key) ? check_constant(LASTING_CACHE, key) : nothing
end

key_hash(::AbstractDict, key) = hash(key)
key_hash(::IdDict, key) = objectid(key)

const Lookup = function_types(getindex, get, get!, setindex!)

# The front end leaves these out for keys without floats.
function overlay(f::typeof(getindex), table::AbstractDict, key)
    check_key(table, key)
    return original(f, table, key)
end

function overlay(f::function_types(get, get!), table::AbstractDict, key, default)
    check_key(table, key)
    return original(f, table, key, default)
end

function overlay(f::function_types(get, get!), make::Base.Callable, table::AbstractDict, key)
    check_key(table, key)
    return original(f, make, table, key)
end

function overlay(f::typeof(setindex!), table::AbstractDict, value, key)
    holds_floats(typeof(key)) && observed(is_first_use, table, key_hash(table, key))
    return original(f, table, value, key)
end

# A cache of the last point compares that with the new one.
function overlay(f::function_types(==, isequal), a::Array{<:Float}, b::Array{<:Float})
    are_equal = original(f, a, b)
    check_last_key(are_equal, a, UInt(0), b)
    check_last_key(are_equal, b, UInt(0), a)
    return are_equal
end

@inline function check_last_key(is_hit::Bool, holder, part::UInt, key)
    is_new = observed(is_first_use, holder, part)::Bool
    return is_new && is_hit ? check_constant(LASTING_CACHE, key) : nothing
end

"Comes before a comparison of `key` with a field or a global of `holder`, in a function that also stores it there."
function check_last_field(holder, ::Val{name}, key) where {name}
    return check_last_key(getfield(holder, name) === key, holder, objectid(name), key)
end

# Caches that outlive a call.
#
# What an earlier call has left in a cache is a constant, although it stands for a function of its key. Its derivative
# would silently be zero. Every cache tests its key against something that it has stored, so that test is checked: if it
# is the call's first one on that part of a constant, and it hits, the key must not be active.
#
# The overlays here see the tests that are calls: look-ups in dictionaries, and comparisons of arrays.
# `frontend/caches.jl` finds those that Julia has reduced to a comparison of two numbers.

const LASTING_CACHE = Refusal(
    "An active float equals a key that a cache has kept from before the call, so the cached value has no derivative.",
    "Empty the cache before the call or make it inside the function, or use `ignore_derivatives(key)` if the value does not depend on the key.",
)

"Whether `holder` is a constant, and the call has not yet asked this of it and of `part`."
is_first_use(@nospecialize(holder), part::UInt) = false

"Comes with a test of `key` against a part of `holder`. `is_hit()` gives its outcome."
@inline function check_key_test(is_hit::F, holder, part::UInt, key) where {F}
    return observed(is_first_use, holder, part)::Bool && is_hit() ? check_constant(LASTING_CACHE, key) : nothing
end

"Comes before a look-up of `key`, which is `floats` or a hash of them."
@inline function check_lookup(table::AbstractDict, key, floats = key)
    holds_floats(typeof(floats)) || return nothing
    return check_key_test(() -> haskey(table, key), table, key_hash(table, key), floats)
end

"Comes before a store under `key`. Later look-ups then find this call's own value."
@inline note_new_entry(table::AbstractDict, key) = (observed(is_first_use, table, key_hash(table, key)); nothing)

key_hash(::AbstractDict, key) = hash(key)
key_hash(::IdDict, key) = objectid(key)

const Lookup = function_types(getindex, get, get!, setindex!)

# The front end leaves these out for keys without floats.
function overlay(f::typeof(getindex), table::AbstractDict, key)
    check_lookup(table, key)
    return original(f, table, key)
end

function overlay(f::function_types(get, get!), table::AbstractDict, key, default)
    check_lookup(table, key)
    return original(f, table, key, default)
end

function overlay(f::function_types(get, get!), make::Base.Callable, table::AbstractDict, key)
    check_lookup(table, key)
    return original(f, make, table, key)
end

function overlay(f::typeof(setindex!), table::AbstractDict, value, key)
    holds_floats(typeof(key)) && note_new_entry(table, key)
    return original(f, table, value, key)
end

# A cache of the last point compares that with the new one. Either operand may be the stored one.

const Point = Union{Array{<:Float}, SubArray{<:Float, <:Any, <:Array}}

@inline function check_point_test(is_hit::F, a::Point, b::Point) where {F}
    check_key_test(is_hit, parent(a), view_hash(a), b)
    return check_key_test(is_hit, parent(b), view_hash(b), a)
end

view_hash(::Array) = UInt(0)
view_hash(x::SubArray) = objectid(parentindices(x))

@inline function checked_outcome(is_hit::Bool, a::Point, b::Point)
    check_point_test(Returns(is_hit), a, b)
    return is_hit
end

overlay(f::function_types(==, isequal), a::Point, b::Point) = checked_outcome(original(f, a, b), a, b)

# The norms in `isapprox` need no derivative, and have none at zero or at NaN, where a cache often starts.
overlay(f::typeof(isapprox), a::Point, b::Point) = checked_outcome(call_inactive(f, a, b)::Bool, a, b)

function overlay(call::typeof(Core.kwcall), options::NamedTuple, f::typeof(isapprox), a::Point, b::Point)
    is_hit = isbits(options) ? call_inactive(call, options, f, a, b) : original(call, options, f, a, b)
    return checked_outcome(is_hit::Bool, a, b)
end

const ElementTest = function_types(==, !=, isequal, isapprox)

function overlay(each::function_types(Broadcast.broadcasted, map), test::ElementTest, a::Point, b::Point)
    check_elements(test isa typeof(isapprox) ? isapprox : ==, a, b)
    return original(each, test, a, b)
end

"Comes before a comparison of the elements of two arrays."
@inline function check_elements(test::F, a::Point, b::Point) where {F}
    return check_point_test(() -> call_inactive(all_pairs, test, a, b)::Bool, a, b)
end

all_pairs(test::F, a::Point, b::Point) where {F} = size(a) == size(b) && all(splat(test), zip(a, b))

"Comes before a comparison of `key`, which is `floats` or a hash of them, with a field or a global of `holder`."
function check_field_test(holder, ::Val{name}, key, floats) where {name}
    return check_key_test(() -> getfield(holder, name) === key, holder, objectid(name), floats)
end

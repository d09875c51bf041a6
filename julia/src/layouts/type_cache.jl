# Caches properties of types that are known only at run time, where subtyping and dispatch are both too slow. The key is
# the type's address. An entry never changes and is replaced by one atomic store, so a race only repeats work.

mutable struct CachedAnswer{V}
    const type::DataType
    const answer::V
end

"A direct-mapped cache of a function of types, which tasks share without a lock."
struct TypeCache{V}
    slots::AtomicMemory{Union{Nothing, CachedAnswer{V}}}
end

const TYPE_CACHE_BITS = 10

function TypeCache{V}() where {V}
    slots = AtomicMemory{Union{Nothing, CachedAnswer{V}}}(undef, 1 << TYPE_CACHE_BITS)
    foreach(i -> (@atomic slots[i] = nothing), eachindex(slots))
    return TypeCache{V}(slots)
end

"The answer for the type of `x`, from the cache or else from `compute(x)`."
@inline function cached_answer(compute::F, cache::TypeCache{V}, @nospecialize(x))::V where {F, V}
    T = typeof(x)
    slot = 1 + Int((UInt(address(T)) * 0x9e3779b97f4a7c15) >> (64 - TYPE_CACHE_BITS))
    known = @inbounds @atomic :acquire cache.slots[slot]
    known !== nothing && address(known.type) == address(T) && return known.answer
    answer = compute(x)::V
    # Nothing is cached during precompilation: a type has another address in the process that loads the package image.
    Compat.generating_output() || @atomic :release cache.slots[slot] = CachedAnswer{V}(T, answer)
    return answer
end

const HOLDS_FLOATS = TypeCache{Bool}()

"`holds_floats(typeof(x))` for a value whose type is not inferred."
Base.@nospecializeinfer function value_holds_floats(@nospecialize(x))
    return cached_answer(type_holds_floats, HOLDS_FLOATS, x)
end

Base.@nospecializeinfer @noinline type_holds_floats(@nospecialize(x)) = holds_floats(typeof(x))

# A program that allocates boxes, arrays, tables and exceptions, for the stress tests.

const COLLECTS = Ref(false)

@noinline maybe_collect() = COLLECTS[] ? GC.gc(false) : nothing
EnzymeRules.inactive(::typeof(maybe_collect)) = nothing
collected(value) = (maybe_collect(); value)

mutable struct Link
    value::Any
    next::Union{Nothing, Link}
end

function allocating(x)
    chain, table = nothing, IdDict{Any, Any}()
    for (i, v) in enumerate(x)
        value = collected(isodd(i) ? v^2 : (v, collected(x .* v)))
        chain = collected(Link(value, chain))
        table[chain] = collected(sin(v))
    end
    total = 0.0
    while chain !== nothing
        value = chain.value
        try
            value isa Tuple && throw(collected(DomainError(value[1] * sum(value[2]), "a pair")))
            total += collected(value * table[chain])
        catch e
            total += collected(e.val)
        end
        chain = chain.next
    end
    return total
end

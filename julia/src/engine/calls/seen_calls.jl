# What a call site remembers of the operands' types that it has met. Finding their `Apply`, and
# whether there is a method, takes longer than running most derivatives.

const MOST_SEEN_CALLS = 8

"An entry of a list that tasks share, and so never change."
mutable struct SeenCall
    const types::Memory{Any}
    const apply::Any
    # The methods of a world are fixed.
    const world::UInt
    const earlier::Union{Nothing, SeenCall}
    const count::Int
end

function has_types(values::Memory{Any}, types::Memory{Any})::Bool
    length(values) == length(types) || return false
    return all(i -> Core.Typeof(values[i]) === types[i], eachindex(values))
end

"The `Apply` for a call of these values, or `nothing` if it has not been seen."
function seen_apply(seen::Union{Nothing, SeenCall}, values::Memory{Any})
    while seen !== nothing && seen.world == Compat.tls_world_age()
        has_types(values, seen.types) && return seen.apply
        seen = seen.earlier
    end
    return nothing
end

function with_seen_call(seen::Union{Nothing, SeenCall}, values::Memory{Any}, @nospecialize(apply))::Union{
    Nothing,
    SeenCall,
}
    world = Compat.tls_world_age()
    earlier = seen !== nothing && seen.world == world ? seen : nothing
    count = earlier === nothing ? 1 : earlier.count + 1
    # A world means nothing to the process that loads a package image.
    (count > MOST_SEEN_CALLS || Compat.generating_output()) && return seen
    types = Memory{Any}(undef, length(values))
    for i in eachindex(values)
        types[i] = Core.Typeof(values[i])
    end
    return SeenCall(types, apply, world, earlier, count)
end

# Finds the entries of a cache that are older than the call. `overlays/caches.jl` says why that matters.

"A key of `Outside.seen` for a part of a constant that the call has looked up or stored."
struct CacheEntry
    holder::Any
    part::UInt
end

function observe(::typeof(is_first_use), site::BoxedSite, tape::Tape, operands::Operands)
    (; shared), entry = tape, CacheEntry(operands[3], operands[4]::UInt)
    is_first = @lock shared.lock begin
        # A mutable object counts as a constant if it has a temporary shadow. One without floats, such as a module or a
        # `Ref` of a hash, never gets a shadow, and so always counts.
        is_constant = !outline(entry.holder).holds_floats || haskey(shadow_table(shared, 1), entry.holder)
        is_constant && !haskey(shared.outside.seen, entry) && (shared.outside.seen[entry] = true)
    end
    return constant_result(site, tape, is_first)
end

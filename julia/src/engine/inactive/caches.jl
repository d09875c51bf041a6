# Which entries of a cache are older than the call. `rules/caches.jl` says why that matters.

"In `Outside.seen`: a part of a constant that the call has looked up or stored."
struct CacheEntry
    holder::Any
    part::UInt
end

function observe(::typeof(is_first_use), site::BoxedSite, tape::Tape, operands::Operands)
    (; shared), entry = tape, CacheEntry(operands[3], operands[4]::UInt)
    is_first = @lock shared.lock begin
        is_constant = entry.holder isa Module || haskey(shadow_table(shared, 1), entry.holder)
        is_constant && !haskey(shared.outside.seen, entry) && (shared.outside.seen[entry] = true)
    end
    return constant_result(site, tape, is_first)
end

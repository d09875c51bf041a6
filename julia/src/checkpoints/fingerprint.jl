# A hash of the state of a checkpointed loop, which shows whether a replay has reproduced it.

"Addresses, padding and spare capacity do not count, so it is the same after a replay that allocated its objects anew."
mutable struct Fingerprint <: Visitor
    # Whether parts without floats count too.
    const has_everything::Bool
    const seen::IdSet{Any}
    hash::UInt
end

scope(::Fingerprint) = Scope(; everything = true)

Base.@nospecializeinfer function visit(result::Fingerprint, @nospecialize(x), @nospecialize(dx))
    (x isa Ptr || !is_restorable(x) || !(result.has_everything || outline(x).holds_floats)) && return false
    isbits(x) || return add_contents!(result, x)::Bool
    result.hash = hash(objectid(x), result.hash)
    return false
end

"Hashes what a visit to the parts of `x` would miss, such as an array's size. Returns whether to visit those parts."
add_contents!(::Fingerprint, @nospecialize(x)) = true

function add_contents!(result::Fingerprint, x::Storage)
    E, h = eltype(x), hash(size(x), result.hash)
    if isbitstype(E) && !(E <: Ptr) && !Compat.datatype_haspadding(E)
        bytes = Csize_t(length(x) * Base.elsize(x))
        h = GC.@preserve x hash(Compat.unsafe_crc32c(Ptr{UInt8}(pointer(x)), bytes, 0x00000000), h)
    elseif isbitstype(E) || Base.isbitsunion(E)
        h = foldl((h, element) -> hash(objectid(element), h), x; init = h)
    end
    result.hash = h
    return !(isbitstype(E) || Base.isbitsunion(E))
end

function add_contents!(result::Fingerprint, dict::Dict)
    walk_object(result, collect(keys(dict)); result.seen)
    return true
end

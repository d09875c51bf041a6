# A hash of the state of a checkpointed loop, which shows whether a replay has reproduced it.

mutable struct Fingerprint <: Visitor
    # A predicate on types.
    const wanted::Any
    const seen::IdSet{Any}
    hash::UInt
end

scope(::Fingerprint) = Scope(; everything = true)

"""
A hash of what `root` holds, through parts whose type is `wanted` and objects that are not in `seen`. Addresses,
padding and spare capacity do not count, so it is the same after a replay that allocated its objects anew.
"""
function fingerprint(@nospecialize(wanted), @nospecialize(root), seen::IdSet{Any})::UInt
    result = Fingerprint(wanted, seen, zero(UInt))
    walk_object(result, root; seen)
    return result.hash
end

Base.@nospecializeinfer function visit(result::Fingerprint, @nospecialize(x), @nospecialize(dx))
    (x isa Ptr || !result.wanted(typeof(x))::Bool) && return false
    isbits(x) || return add_contents!(result, x)::Bool
    result.hash = hash(objectid(x), result.hash)
    return false
end

"Hashes what a visit to the parts of `x` would miss, such as an array's size. Returns whether to visit those parts."
add_contents!(::Fingerprint, @nospecialize(x)) = true

function add_contents!(result::Fingerprint, x::Storage)
    E, h = eltype(x), hash(size(x), result.hash)
    if isbitstype(E) && !Compat.datatype_haspadding(E)
        bytes = Csize_t(length(x) * Base.elsize(x))
        h = GC.@preserve x hash(Compat.unsafe_crc32c(Ptr{UInt8}(pointer(x)), bytes, 0x00000000), h)
    elseif isbitstype(E) || Base.isbitsunion(E)
        h = foldl((h, element) -> hash(objectid(element), h), x; init = h)
    end
    result.hash = h
    return !(isbitstype(E) || Base.isbitsunion(E))
end

function add_contents!(result::Fingerprint, dict::Dict)
    result.hash = hash(fingerprint(result.wanted, collect(keys(dict)), result.seen), result.hash)
    return true
end

# A hash of the state of a checkpointed loop, which shows whether a replay has reproduced it.

"Addresses, padding and spare capacity do not count, so it is the same after a replay that allocated its objects anew."
mutable struct Fingerprint <: Visitor
    const seen::IdSet{Any}
    hash::UInt
end

"A hash of what `roots` hold. `objects` are the mutable objects that they reach."
function fingerprint(roots::Vector{Any}, objects::Vector{Any})::UInt
    seen = IdSet{Any}()
    foreach(x -> skip_scratch!(seen, x), objects)
    result = Fingerprint(seen, 0)
    foreach(root -> walk_object(result, root; seen), roots)
    return result.hash
end

"Adds the parts of `x` that are not to be hashed to `seen`."
skip_scratch!(seen::IdSet{Any}, @nospecialize(x)) = seen

# A `Memory` is hashed through its array, which leaves out the spare capacity.
skip_scratch!(seen::IdSet{Any}, @nospecialize(x::Array)) = push!(seen, getfield(getfield(x, :ref), :mem))

scope(::Fingerprint) = Scope(; everything = true)

Base.@nospecializeinfer function visit(result::Fingerprint, @nospecialize(x), @nospecialize(dx))
    (x isa Ptr || !is_restorable(x)) && return false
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

# Its table keeps a count of deletions, which code without a derivative may have raised in the first run alone. The order
# of the entries does count, since adjoints are matched by position.
function add_contents!(result::Fingerprint, dict::IdDict)
    walk_object(result, Any[x for entry in dict for x in entry]; result.seen)
    return false
end

# A `BitVector` never sets its field `dims`.
function add_contents!(result::Fingerprint, bits::BitArray)
    result.hash = hash(size(bits), result.hash)
    walk_object(result, bits.chunks; result.seen)
    return false
end

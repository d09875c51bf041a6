"""
A hash of what `root` holds, through parts whose type is `wanted`. Addresses, padding and spare
capacity do not count, so it is the same after a replay that allocated its objects anew.
"""
function fingerprint(wanted::F, @nospecialize(root), seen::IdSet{Any})::UInt where {F}
    h, pending = zero(UInt), Any[root]
    while !isempty(pending)
        x = pop!(pending)
        (x isa Union{Unowned, Ptr} || !wanted(typeof(x))) && continue
        if ismutable(x)
            x in seen && continue
            push!(seen, x)
        end
        h = hash(isbits(x) ? objectid(x) : hash_contents!(pending, x)::UInt, h)
    end
    return h
end

"The hash of the plain bytes in `x`. Its other parts go to `pending`."
function hash_contents!(pending::Vector{Any}, @nospecialize(x))
    push_children!(pending, x)
    return zero(UInt)
end

function hash_contents!(pending::Vector{Any}, x::Storage)
    E, h = eltype(x), hash(size(x))
    if isbitstype(E) && !Base.datatype_haspadding(E)
        bytes = Csize_t(length(x) * Base.elsize(x))
        return GC.@preserve x hash(Base.unsafe_crc32c(Ptr{UInt8}(pointer(x)), bytes, 0x00000000), h)
    end
    for i in eachindex(x)
        isassigned(x, i) || continue
        isbits(x[i]) ? (h = hash(objectid(x[i]), h)) : push!(pending, x[i])
    end
    return h
end

# The slots that hold no entry may hold anything.
function hash_contents!(pending::Vector{Any}, x::Dict)
    foreach(entry -> push!(pending, entry), x)
    return hash(length(x))
end

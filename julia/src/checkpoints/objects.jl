# The objects that make up a state, with or without floats, and a hash of their contents.

"What a state may refer to without its contents being part of the state."
const Unsaved = Union{
    Type,
    Module,
    Symbol,
    String,
    Task,
    IO,
    Base.AbstractLock,
    WeakRef,
    BigFloat,
    BigInt,
    Method,
    Core.MethodInstance,
    Core.SimpleVector,
}

function push_children!(pending::Vector{Any}, @nospecialize(x))
    for i in 1:nfields(x)
        isdefined(x, i) && push!(pending, getfield(x, i))
    end
    return nothing
end

function push_children!(pending::Vector{Any}, x::GenericMemory)
    Base.datatype_pointerfree(typeof(x)) && return nothing
    for i in eachindex(x)
        isassigned(x, i) && push!(pending, x[i])
    end
    return nothing
end

push_children!(pending::Vector{Any}, x::GenericMemoryRef) = push!(pending, x.mem)

"The mutable objects that `roots` reach and that `seen` lacks, through parts whose type is `wanted`."
function mutable_objects(wanted::F, roots::Vector{Any}, seen::IdSet{Any}) where {F}
    objects, pending = Any[], copy(roots)
    while !isempty(pending)
        x = pop!(pending)
        (isbits(x) || x isa Unsaved || !wanted(typeof(x))) && continue
        if ismutable(x)
            x in seen && continue
            push!(seen, x)
            push!(objects, x)
        end
        push_children!(pending, x)
    end
    return objects
end

"""
A hash of what `root` holds, through parts whose type is `wanted`. Addresses, padding and spare
capacity do not count, so it is the same after a replay that allocated its objects anew.
"""
function fingerprint(wanted::F, @nospecialize(root), seen::IdSet{Any})::UInt where {F}
    h, pending = zero(UInt), Any[root]
    while !isempty(pending)
        x = pop!(pending)
        (x isa Union{Unsaved, Ptr} || !wanted(typeof(x))) && continue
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
        return GC.@preserve x hash(
            Base.unsafe_crc32c(Ptr{UInt8}(pointer(x)), bytes, 0x00000000),
            h,
        )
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

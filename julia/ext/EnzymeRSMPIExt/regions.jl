# Copies between a user's buffer, which an MPI datatype may stride through, and the dense vectors that rules work on.

const Data = Union{Array, SubArray, Base.RefValue}

has_floats(data::Data) = holds_floats(eltype(data))
has_floats(_) = false
has_floats(buffer::Union{Buffer, UBuffer, VBuffer}) = has_floats(buffer.data)
has_floats(buffer::RBuffer) = has_floats(buffer.senddata) || has_floats(buffer.recvdata)

"`count` items of a datatype, which start `offset` items into a buffer."
struct Region
    offset::Cint
    count::Cint
    datatype::Datatype
end

whole(buffer::Union{Buffer, RBuffer}) = Region(0, buffer.count, buffer.datatype)

"The region of a buffer that belongs to each of `ranks` ranks."
function by_rank((; count, nchunks, datatype)::UBuffer, ranks::Integer)
    @assert nchunks === nothing || nchunks >= ranks
    return [Region(rank * count, count, datatype) for rank in 0:(ranks - 1)]
end

by_rank((; counts, displs, datatype)::VBuffer, ranks::Integer) = [
    Region(displs[i], counts[i], datatype)
    for i in 1:ranks
]

"How many elements of type `E` a region has."
element_count(region::Region, ::Type{E}) where {E} = Int(region.count) * MPI.Types.size(region.datatype) ÷ item_size(E)
item_size(::Type{E}) where {E} = Int(MPI.Types.size(Datatype(E)))

EnzymeRules.inactive(::typeof(element_count), ::Region, ::Type) = nothing
EnzymeRules.mutates(::typeof(element_count), ::Region, ::Type) = Val(())

"A routine that is linear in its second argument and overwrites the first. Its tangents are its own results."
abstract type Linear <: Routine end

EnzymeRules.mutates(::Linear, _, _) = Val((1,))
needed_values(::Linear, ::Tuple) = (false, false)
push_tangents!(linear::Linear, _, _, (dy, dx)::Tuple) = dx === nothing ? clear!(dy) : linear(dy, dx)

clear!(x::AbstractVector) = map!(zero_inline, x, x)
add!(x::AbstractVector, y::AbstractVector) = map!(add_inline, x, x, y)

"`Pack(region)(vector, data)` copies the region of `data` to `vector`."
struct Pack <: Linear
    region::Region
end

"`Unpack(region)(data, vector)` copies it back."
struct Unpack <: Linear
    region::Region
end

# Only the library knows the layout of a datatype, so the copies are collectives of this rank alone.
@noinline function ((; region)::Pack)(vector::AbstractVector{E}, data::Data) where {E}
    own = (data, [region.count], [region.offset], region.datatype)
    API.MPI_Scatterv(own..., vector, length(vector), Datatype(E), 0, MPI.COMM_SELF)
    return nothing
end

@noinline function ((; region)::Unpack)(data::Data, vector::AbstractVector{E}) where {E}
    own = (data, [region.count], [region.offset], region.datatype)
    API.MPI_Gatherv(vector, length(vector), Datatype(E), own..., 0, MPI.COMM_SELF)
    return nothing
end

function pull_adjoints!(pack::Pack, _, _, (dvector, ddata)::Tuple)
    if ddata !== nothing
        sums = similar(dvector)
        pack(sums, ddata)
        Unpack(pack.region)(ddata, add!(sums, dvector))
    end
    return clear!(dvector)
end

function pull_adjoints!(unpack::Unpack, _, _, (ddata, dvector)::Tuple)
    taken = similar(dvector)
    Pack(unpack.region)(taken, ddata)
    add!(dvector, taken)
    return unpack(ddata, clear!(taken))
end

function active_vector(::Type{E}, count::Integer) where {E}
    vector = Vector{E}(undef, count)
    activate!(vector)
    return vector
end

element_counts(regions::Vector{Region}, ::Type{E}) where {E} = Cint[element_count(region, E) for region in regions]

"Calls `f` on each region, and on its part of a vector that has them one after another."
function each_part(f::F, vector::Vector{E}, regions::Vector{Region}) where {F, E}
    stop = 0
    for region in regions
        start = stop + 1
        stop += element_count(region, E)
        f(region, view(vector, start:stop))
    end
    return vector
end

function packed(data::Data, regions::Vector{Region})
    vector = active_vector(eltype(data), sum(element_counts(regions, eltype(data)); init = 0))
    return each_part((region, part) -> Pack(region)(part, data), vector, regions)
end

function unpack!(data::Data, regions::Vector{Region}, vector::Vector)
    return each_part((region, part) -> Unpack(region)(data, part), vector, regions)
end

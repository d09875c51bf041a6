# Broadcasts, gathers, scatters and reductions. Each packs its input, runs routines on dense vectors, and unpacks the result.

"""
`Collective{Kind}(root, counts, comm)(y, x)` sets `y` from the `x` of the ranks. A vector that a rank has no use for is
empty. The root of a gather or a scatter has the `counts` of the elements for each rank.
"""
struct Collective{Kind} <: Linear
    root::Cint
    counts::Vector{Cint}
    comm::Comm
end

const TRANSPOSES = (bcast = :sum, sum = :bcast, gather = :scatter, scatter = :gather, all_sum = :all_sum)

transposed(c::Collective{Kind}) where {Kind} = Collective{TRANSPOSES[Kind]}(c.root, c.counts, c.comm)

function pull_adjoints!(collective::Collective, _, _, (dy, dx)::Tuple)
    pulled = similar(dx)
    transposed(collective)(pulled, dy)
    add!(dx, pulled)
    return clear!(dy)
end

is_root(root::Integer, comm::Comm) = MPI.Comm_rank(comm) == root
sum_of(::Type{E}) where {E} = E <: Union{Float, ComplexFloat} ? (+) : add_inline

@noinline (collective::Collective)(y::Vector, x::Vector) = (communicate!(collective, y, x); nothing)

communicate!(c::Collective{:bcast}, y::Vector, x::Vector) = MPI.Bcast!(copyto!(y, x), c.root, c.comm)
communicate!(c::Collective{:gather}, y::Vector, x::Vector) = MPI.Gatherv!(x, VBuffer(y, c.counts), c.root, c.comm)
communicate!(c::Collective{:scatter}, y::Vector, x::Vector) = MPI.Scatterv!(VBuffer(x, c.counts), y, c.root, c.comm)
communicate!(c::Collective{:all_sum}, y::Vector, x::Vector{E}) where {E} = MPI.Allreduce!(x, y, sum_of(E), c.comm)

function communicate!(c::Collective{:sum}, y::Vector, x::Vector{E}) where {E}
    return MPI.Reduce!(RBuffer(x, y, length(x), Datatype(E)), sum_of(E), c.root, c.comm)
end

"A vector of `count` elements of type `E`, from a collective on `x`."
function collected(collective::Collective, ::Type{E}, count::Integer, x::Vector) where {E}
    will_communicate()
    y = active_vector(E, count)
    activate!(x)
    collective(y, x)
    return y
end

function broadcast_from(x::Vector{E}, count::Integer, root::Integer, comm::Comm) where {E}
    return collected(Collective{:bcast}(root, Cint[], comm), E, count, x)
end

function overlay(f::typeof(MPI.Bcast!), buffer::Buffer, root::Integer, comm::Comm)
    has_floats(buffer) || return communicate(f, buffer, root, comm)
    (; data), regions = buffer, [whole(buffer)]
    x = packed(data, is_root(root, comm) ? regions : Region[])
    y = broadcast_from(x, element_count(regions[1], eltype(data)), root, comm)
    is_root(root, comm) || unpack!(data, regions, y)
    return data
end

const Chunks = Union{UBuffer, VBuffer}

"The regions of a buffer that only the root uses. Other ranks may pass `nothing` for it."
function regions_at_root(chunks::Chunks, root::Integer, comm::Comm)
    return is_root(root, comm) ? by_rank(chunks, MPI.Comm_size(comm)) : Region[]
end

element_type(first::Data, _) = eltype(first)
element_type(_, second::Data) = eltype(second)
element_type(first::Data, ::Data) = eltype(first)

"What this rank sends to a gather. In place, that is its own region of the result."
contribution(send::Buffer, ::Chunks, ::Comm) = packed(send.data, [whole(send)])

function contribution(::Buffer{InPlace}, chunks::Chunks, comm::Comm)
    return packed(chunks.data, [by_rank(chunks, MPI.Comm_size(comm))[MPI.Comm_rank(comm) + 1]])
end

function gathered(x::Vector, ::Type{E}, regions::Vector{Region}, root::Integer, comm::Comm) where {E}
    counts = is_root(root, comm) ? element_counts(regions, E) : Cint[]
    return collected(Collective{:gather}(root, counts, comm), E, sum(counts; init = 0), x)
end

function overlay(
    f::Union{typeof(MPI.Gather!), typeof(MPI.Gatherv!)},
    send::Buffer,
    chunks::Chunks,
    root::Integer,
    comm::Comm,
)
    has_floats(send) || has_floats(chunks) || return communicate(f, send, chunks, root, comm)
    regions = regions_at_root(chunks, root, comm)
    y = gathered(contribution(send, chunks, comm), element_type(chunks.data, send.data), regions, root, comm)
    chunks.data isa Data && unpack!(chunks.data, regions, y)
    return chunks.data
end

function overlay(f::Union{typeof(MPI.Allgather!), typeof(MPI.Allgatherv!)}, send::Buffer, chunks::Chunks, comm::Comm)
    has_floats(chunks) || return communicate(f, send, chunks, comm)
    regions, E = by_rank(chunks, MPI.Comm_size(comm)), eltype(chunks.data)
    y = gathered(contribution(send, chunks, comm), E, regions, 0, comm)
    unpack!(chunks.data, regions, broadcast_from(y, sum(element_counts(regions, E)), 0, comm))
    return chunks.data
end

function overlay(
    f::Union{typeof(MPI.Scatter!), typeof(MPI.Scatterv!)},
    chunks::Chunks,
    receive::Buffer,
    root::Integer,
    comm::Comm,
)
    has_floats(chunks) || has_floats(receive) || return communicate(f, chunks, receive, root, comm)
    regions, E = regions_at_root(chunks, root, comm), element_type(receive.data, chunks.data)
    x = chunks.data isa Data ? packed(chunks.data, regions) : E[]
    own = receive.data isa InPlace ? regions[root + 1] : whole(receive)
    y = collected(Collective{:scatter}(root, element_counts(regions, eltype(x)), comm), E, element_count(own, E), x)
    receive.data isa InPlace || unpack!(receive.data, [own], y)
    return receive.data
end

is_sum(op, ::Type{E}) where {E} = E <: Union{Float, ComplexFloat} && (op === (+) || op isa Op && op == MPI.SUM)

combined(op, a, b) = op(a, b)

function combined(op::Op, a::E, b::E)::E where {E}
    op == MPI.SUM && return a + b
    op == MPI.PROD && return a * b
    return op == MPI.MAX ? max(a, b) : min(a, b)
end

"The reduction of `x` over the ranks, on the root. Any but a sum is differentiated as Julia code on the gathered operands."
function reduced(op::F, x::Vector{E}, root::Integer, comm::Comm) where {F, E}
    count, ranks = is_root(root, comm) ? length(x) : 0, MPI.Comm_size(comm)
    is_sum(op, E) && return collected(Collective{:sum}(root, Cint[], comm), E, count, x)
    op isa Op && !any(==(op), (MPI.SUM, MPI.PROD, MPI.MAX, MPI.MIN)) && refuse_call("A reduction by your own `MPI.Op`")
    all = collected(Collective{:gather}(root, fill(Cint(count), ranks), comm), E, count * ranks, x)
    y = all[1:count]
    for rank in 1:(ranks - 1), i in 1:count
        y[i] = combined(op, y[i], all[rank * count + i])
    end
    return y
end

operand(buffer::RBuffer) = packed(buffer.senddata isa InPlace ? buffer.recvdata : buffer.senddata, [whole(buffer)])

function overlay(f::typeof(MPI.Reduce!), buffer::RBuffer, op::F, root::Integer, comm::Comm) where {F}
    has_floats(buffer) || return communicate(f, buffer, op, root, comm)
    y = reduced(op, operand(buffer), root, comm)
    buffer.recvdata isa Data && is_root(root, comm) && unpack!(buffer.recvdata, [whole(buffer)], y)
    return buffer.recvdata
end

function overlay(f::typeof(MPI.Allreduce!), buffer::RBuffer, op::F, comm::Comm) where {F}
    has_floats(buffer) || return communicate(f, buffer, op, comm)
    x = operand(buffer)
    y = is_sum(op, eltype(x)) ?
        collected(Collective{:all_sum}(0, Cint[], comm), eltype(x), length(x), x) :
        broadcast_from(reduced(op, x, 0, comm), length(x), 0, comm)
    unpack!(buffer.recvdata, [whole(buffer)], y)
    return buffer.recvdata
end

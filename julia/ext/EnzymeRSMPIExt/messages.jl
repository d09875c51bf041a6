# Sends, receives, waits and probes, in terms of `transfers.jl`. A blocking call is a non-blocking one and a wait.

const StatusSlot = Union{Ref{Status}, Nothing}

is_any_source(source::Integer) = source == API.MPI_ANY_SOURCE[]
is_any_message(source::Integer, tag::Integer) = is_any_source(source) && tag == API.MPI_ANY_TAG[]

function overlay(
    f::typeof(MPI.Isend),
    buffer::Buffer,
    dest::Integer,
    tag::Integer,
    comm::Comm,
    request::AbstractRequest,
)
    has_floats(buffer) || return communicate(f, buffer, dest, tag, comm, request)
    will_communicate()
    vector = packed(buffer.data, [whole(buffer)])
    post!(call_inactive(new_transfer, true, Buffer(vector), dest, tag, comm, request), vector)
    return request
end

function overlay(
    f::typeof(MPI.Irecv!),
    buffer::Buffer,
    source::Integer,
    tag::Integer,
    comm::Comm,
    request::AbstractRequest,
)
    # A second such receive could get the first one's companion, or an adjoint.
    (has_floats(buffer) ? is_any_source(source) : is_any_message(source, tag)) &&
        refuse_call("`Irecv!` from any source")
    has_floats(buffer) || return communicate(f, buffer, source, tag, comm, request)
    will_communicate()
    activate!(buffer.data)
    post!(call_inactive(new_transfer, false, buffer, source, tag, comm, request), buffer.data)
    return request
end

for name in (:Wait, :Waitall, :Waitany, :Waitsome, :Test, :Testall, :Testany, :Testsome)
    @eval function overlay(f::typeof(MPI.$name), args::Vararg{Any, N}) where {N}
        result = communicate(f, args...)
        settle!(active_vector(Float64, 0))
        return result
    end
end

"Waits for a message of the program, and gives its source. A rank that is ahead may already be sending adjoints."
function next_source(source::Integer, tag::Integer, comm::Comm)::Cint
    is_any_source(source) || return source
    is_any_message(source, tag) || return MPI.Probe(source, tag, comm, Status).source
    for rank in Iterators.cycle(0:(MPI.Comm_size(comm) - 1))
        has_message, status = MPI.Iprobe(rank, tag, comm, Status)
        has_message && status.tag < first_adjoint_tag() && return rank
    end
end

function known_source(source::Integer, tag::Integer, comm::Comm)
    return within_autodiff() ? call_inactive(next_source, source, tag, comm) : Cint(source)
end

function overlay(f::typeof(MPI.Send), buffer::Buffer, dest::Integer, tag::Integer, comm::Comm)
    has_floats(buffer) || return communicate(f, buffer, dest, tag, comm)
    return MPI.Wait(MPI.Isend(buffer, dest, tag, comm, call_inactive(Request)))
end

function overlay(f::typeof(MPI.Recv!), buffer::Buffer, source::Integer, tag::Integer, comm::Comm, status::StatusSlot)
    known = known_source(source, tag, comm)
    has_floats(buffer) || return communicate(f, buffer, known, tag, comm, status)
    MPI.Wait(MPI.Irecv!(buffer, known, tag, comm, call_inactive(Request)), status)
    return buffer.data
end

function overlay(
    ::typeof(MPI.Sendrecv!),
    send::Buffer,
    dest::Integer,
    send_tag::Integer,
    receive::Buffer,
    source::Integer,
    receive_tag::Integer,
    comm::Comm,
    status::StatusSlot,
)
    request = MPI.Isend(send, dest, send_tag, comm, call_inactive(Request))
    MPI.Recv!(receive, source, receive_tag, comm, status)
    MPI.Wait(request)
    return receive.data
end

function overlay(
    f::Union{typeof(MPI.Probe), typeof(MPI.Mprobe)},
    source::Integer,
    tag::Integer,
    comm::Comm,
    status::StatusSlot,
)
    return communicate(f, known_source(source, tag, comm), tag, comm, status)
end

function overlay(f::typeof(MPI.Probe), source::Integer, tag::Integer, comm::Comm, ::Type{Status})
    return communicate(f, known_source(source, tag, comm), tag, comm, Status)
end

function overlay(
    f::Union{typeof(MPI.Iprobe), typeof(MPI.Improbe)},
    source::Integer,
    tag::Integer,
    comm::Comm,
    status::StatusSlot,
)
    is_any_message(source, tag) && refuse_call("A non-blocking probe for any source and any tag")
    return communicate(f, source, tag, comm, status)
end

# The rules for a non-blocking send or receive: `post!` starts it, and `settle!` follows each wait.
#
# Each message of floats is followed at once by *companions* with the same peer and tag, which MPI therefore matches as it
# does the message. In forward mode they are the tangents. In reverse mode there is one header, with a tag for the adjoints
# and the size of the message. The reverse sweep mirrors the calls: where a transfer ended, that of its adjoints starts,
# and where it was posted, that ends. So it cannot deadlock unless the program can.

mutable struct Transfer
    const is_send::Bool
    const peer::Cint
    const tag::Cint
    const comm::Comm
    const region::Region
    const request::AbstractRequest
    # The buffer, which the library uses until the request is complete.
    const data::Data
    const companions::Vector{Request}
    # In reverse mode: the header, the buffer's shadows, and the dense adjoints with their requests.
    const header::Vector{Int}
    const shadows::Vector{Data}
    const adjoints::Vector{Vector}
    const adjoint_requests::Vector{Request}
end

function new_transfer(is_send::Bool, buffer::Buffer, peer::Integer, tag::Integer, comm::Comm, request::AbstractRequest)
    return Sealed(Transfer(is_send, peer, tag, comm, whole(buffer), request, buffer.data, [], [0, 0], [], [], []))
end

"The transfers whose end has not been seen."
const PENDING = Base.Lockable(Transfer[])

const SENT_COUNT = Threads.Atomic{Int}(0)

"Adjoints take the upper half of the tags, so that a rank which is still in its forward sweep can pass them over."
first_adjoint_tag() = MPI.tag_ub() ÷ 2 + 1
new_adjoint_tag() = first_adjoint_tag() + Threads.atomic_add!(SENT_COUNT, 1) % (MPI.tag_ub() ÷ 2)

function start((; is_send, peer, tag, comm)::Transfer, buffer::Buffer, request::AbstractRequest = Request())
    return (is_send ? MPI.Isend : MPI.Irecv!)(buffer, peer, tag, comm, request)
end

like_message((; region)::Transfer, data::Data) = Buffer(data, region.count, region.datatype)

function start_with_companions!(transfer::Transfer, data::Data, shadows::Tuple, is_reversed::Bool)
    # Split forward mode runs a rule on a copy, which a receive would fill too late.
    data === transfer.data || throw_refusal("A send or a receive in split forward mode")
    buffers = Buffer[like_message(transfer, shadow) for shadow in shadows]
    if is_reversed
        append!(transfer.shadows, shadows)
        transfer.is_send && (transfer.header .= (new_adjoint_tag(), length(data) * item_size(eltype(data))))
        buffers = Buffer[Buffer(transfer.header)]
    end
    @lock PENDING begin
        start(transfer, like_message(transfer, data), transfer.request)
        append!(transfer.companions, start(transfer, buffer) for buffer in buffers)
        push!(PENDING[], transfer)
    end
    return nothing
end

"Starts the transfer of `data`, which for a send is a dense vector."
@noinline function post!(sealed::Sealed, data::Data)
    transfer = sealed.value::Transfer
    start(transfer, like_message(transfer, data), transfer.request)
    return nothing
end

"Completes the companions of the transfers whose requests are complete. The `token` only makes the rule apply."
@noinline settle!(token::Vector{Float64}) = Base.donotdelete(token)

EnzymeRules.mutates(::typeof(post!), _, _) = Val((2,))
EnzymeRules.mutates(::typeof(settle!), _) = Val(())

function post_lanes!(config, sealed::Annotation, data::Annotation, is_reversed::Bool)
    # This rule is itself differentiated only by the outer level of a nested derivative.
    refuse_call("A send or a receive in a nested derivative")
    shadows = ntuple(lane -> lane_shadow(data, lane), Val(EnzymeRules.width(config)))
    return call_inactive(start_with_companions!, sealed.val.value, data.val, shadows, is_reversed)
end

function take_pending!(is_taken::F)::Vector{Transfer} where {F}
    taken = @lock PENDING splice!(PENDING[], findall(is_taken, PENDING[]))
    foreach(transfer -> MPI.Waitall(transfer.companions), taken)
    return taken
end

take_complete!() = Sealed(take_pending!(transfer -> MPI.isnull(transfer.request)))

function start_adjoints!(transfer::Transfer)
    (; is_send, peer, comm, region), (tag, bytes) = transfer, transfer.header
    for shadow in transfer.shadows
        adjoint = Vector{eltype(shadow)}(undef, element_count(region, eltype(shadow)))
        if is_send
            # The peer may be `PROC_NULL`, which leaves the zeros.
            clear!(adjoint)
        else
            # A message may be shorter than the buffer, whose rest keeps its adjoints.
            Pack(region)(adjoint, shadow)
            kept, count = copy(adjoint), bytes ÷ item_size(eltype(shadow))
            clear!(view(kept, 1:count))
            Unpack(region)(shadow, kept)
            resize!(adjoint, count)
        end
        push!(transfer.adjoints, adjoint)
        push!(transfer.adjoint_requests, (is_send ? MPI.Irecv! : MPI.Isend)(adjoint, peer, tag, comm))
    end
    return nothing
end

function finish_adjoints!(transfer::Transfer)
    # The program need not have waited for it.
    foreach(start_adjoints!, take_pending!(other -> other === transfer))
    MPI.Waitall(transfer.adjoint_requests)
    transfer.is_send && foreach(add!, transfer.shadows, transfer.adjoints)
    return nothing
end

function EnzymeRules.forward(config, ::Const{typeof(post!)}, ::Type, sealed::Annotation, data::Annotation)
    return post_lanes!(config, sealed, data, false)
end

function EnzymeRules.augmented_primal(config, ::Const{typeof(post!)}, ::Type, sealed::Annotation, data::Annotation)
    return EnzymeRules.AugmentedReturn(post_lanes!(config, sealed, data, true), nothing, nothing)
end

function EnzymeRules.reverse(_, ::Const{typeof(post!)}, ::Type, ::Nothing, sealed::Annotation, ::Annotation)
    finish_adjoints!(sealed.val.value)
    return (nothing, nothing)
end

EnzymeRules.forward(_, ::Const{typeof(settle!)}, ::Type, ::Annotation) = (call_inactive(take_complete!); nothing)

function EnzymeRules.augmented_primal(_, ::Const{typeof(settle!)}, ::Type, ::Annotation)
    return EnzymeRules.AugmentedReturn(nothing, nothing, call_inactive(take_complete!))
end

start_all_adjoints!(sealed::Sealed) = foreach(start_adjoints!, sealed.value::Vector{Transfer})

function EnzymeRules.reverse(_, ::Const{typeof(settle!)}, ::Type, complete::Sealed, ::Annotation)
    call_inactive(start_all_adjoints!, complete)
    return (nothing,)
end

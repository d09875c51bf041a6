# The calls without a derivative. A rank that threw before its part of the communication would leave the others waiting. So
# in forward mode the ranks first agree on whether any has a tangent. In reverse mode the call runs, and `check_constant`
# throws after the reverse sweep.

const HINT = "Use the calls that the manual lists for MPI, or pass `ignore_derivatives(x)` if no derivative is needed."

@noinline throw_refusal(call::String) = refuse(HINT, call, " of MPI cannot be differentiated.")

EnzymeRules.inactive(::typeof(throw_refusal), ::String) = nothing

# Asking `within_autodiff` keeps an overlay in a caller without active data, which would else run as Julia compiled it.
refuse_call(call::String) = within_autodiff() && throw_refusal(call)

"""
`Agreement(name, tell)(operands, token)` does nothing. In forward mode it calls `tell` on whether `operands` has a
tangent, and refuses the call of that name if `tell` returns true. The `token` only makes the rule apply.
"""
struct Agreement <: Routine
    name::String
    tell::Sealed
end

@noinline (::Agreement)(operands::Ref, token::Vector{Float64}) = Base.donotdelete(operands, token)

EnzymeRules.mutates(::Agreement, _, _) = Val(())
needed_values(::Agreement, ::Tuple) = (false, false)
pull_adjoints!(::Agreement, _, _, _) = nothing
push_tangents!(agreement::Agreement, _, _, (shadow, _)::Tuple) = call_inactive(agree, agreement, shadow)

function agree((; name, tell)::Agreement, @nospecialize(shadow))
    tell.value(!are_zero(nothing, Any[shadow]))::Bool && throw_refusal("With active data, `$name`")
    return nothing
end

"Returns `call()`, and refuses it if the `operands` have a derivative."
function without_derivative(call::F, name::String, tell::T, operands) where {F, T}
    Agreement(name, call_inactive(Sealed, tell))(Ref(operands), active_vector(Float64, 0))
    check_constant(Refusal("With active data, `$name` of MPI cannot be differentiated.", HINT), operands)
    return communicate(call)
end

any_rank(comm::Comm) = flag -> MPI.Allreduce(Cint(flag), max, comm) != 0

const OTHER_COLLECTIVES = (
    :Alltoall!,
    :Alltoallv!,
    :Scan!,
    :Exscan!,
    :Neighbor_alltoall!,
    :Neighbor_alltoallv!,
    :Neighbor_allgather!,
    :Neighbor_allgatherv!,
    :Win_create,
    :bcast,
    :gather,
    :scatter,
)

for name in OTHER_COLLECTIVES
    @eval function overlay(f::typeof(MPI.$name), args::Vararg{Any, N}) where {N}
        return without_derivative(() -> f(args...), $(String(name)), any_rank(args[N]), Base.front(args))
    end
    @eval function overlay(
        ::typeof(Core.kwcall),
        options::NamedTuple,
        f::typeof(MPI.$name),
        args::Vararg{Any, N},
    ) where {N}
        return without_derivative(() -> f(args...; options...), $(String(name)), any_rank(args[N]), Base.front(args))
    end
end

"What is serialised in place of an object that has a tangent, so that its receiver throws too."
struct Withheld end

for name in (:send, :isend)
    @eval function overlay(
        f::typeof(MPI.$name),
        object,
        dest::Integer,
        tag::Integer,
        comm::Comm,
        rest::AbstractRequest...,
    )
        tell(flag::Bool) = flag && (MPI.send(Withheld(), dest, tag, comm); true)
        return without_derivative(() -> f(object, dest, tag, comm, rest...), $(String(name)), tell, object)
    end
end

function overlay(f::typeof(MPI.recv), source::Integer, tag::Integer, comm::Comm, status::StatusSlot)
    object = communicate(f, known_source(source, tag, comm), tag, comm, status)
    object isa Withheld && refuse_call("With active data, `recv`")
    return object
end

# These would take the companions of a message for data, or miss them.
function overlay(f::Union{typeof(MPI.Mrecv!), typeof(MPI.Imrecv!)}, buffer::Buffer, rest::Vararg{Any, N}) where {N}
    has_floats(buffer) && refuse_call("A matched receive of floats")
    return communicate(f, buffer, rest...)
end

moves_floats(request::Request) = has_floats(request.buffer)
moves_floats(request::MPI.MultiRequestItem{MPI.MultiRequest}) = has_floats(request.multireq.buffers[request.idx])
moves_floats(requests::AbstractVector) = any(moves_floats, requests)
moves_floats(set::MPI.RequestSet) = moves_floats(set.requests)
# An unsafe request does not say what its buffer is.
moves_floats(::AbstractRequest) = true

function overlay(f::Union{typeof(MPI.Start), typeof(MPI.Startall)}, requests)
    call_inactive(moves_floats, requests) && refuse_call("A persistent request for floats")
    return communicate(f, requests)
end

is_pending(request::AbstractRequest) = @lock PENDING any(transfer -> transfer.request === request, PENDING[])

function overlay(f::typeof(MPI.Cancel!), request::AbstractRequest)
    call_inactive(is_pending, request) && refuse_call("For floats, `Cancel!`")
    return communicate(f, request)
end

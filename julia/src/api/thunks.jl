# `autodiff_thunk`, which gives derivatives as callable objects. A thunk has no fields: its type holds the mode and the
# annotation types, which each call is checked against. `split_forward.jl` and `split_reverse.jl` implement the pairs of
# thunks of the split modes.

"The arguments of `autodiff_thunk`: mode, return activity, and the tuple type of the annotated function and arguments."
struct Signature{M <: Mode, RA, Call <: Tuple} end

mode_of(::Signature{M}) where {M} = M()
return_activity(::Signature{M, RA}) where {M, RA} = RA
batch_of(::Signature{M, RA, Call}) where {M, RA, Call} = check_annotations(M(), RA, Call)
call_length(::Signature{M, RA, Call}) where {M, RA, Call} = fieldcount(Call)

@inline function check_call(::Signature{M, RA, Call}, given::Tuple) where {M, RA, Call}
    call = map(own, given)
    call isa Call ||
        refuse(
            "Pass the annotations that `autodiff_thunk` was given, or ask for another thunk.",
            "This thunk takes ",
            Call,
            ", but was called with ",
            typeof(call),
            ".",
        )
    return call
end

"The annotated call in the arguments of a second sweep, which end in `extra` more values, such as the tape."
@inline function split_call(signature::Signature, args::Tuple, extra::Int, usage::String)
    n = call_length(signature)
    length(args) == n + extra ||
        refuse(usage, "This thunk takes ", n + extra, " arguments, but got ", length(args), ".")
    return check_call(signature, ntuple(i -> args[i], Val(n)))
end

struct ForwardThunk{S <: Signature} end
struct RecordThunk{S <: Signature} end
struct PushThunk{S <: Signature} end
struct AugmentedThunk{S <: Signature} end
struct ReverseThunk{S <: Signature} end

const Thunk{S} = Union{ForwardThunk{S}, RecordThunk{S}, PushThunk{S}, AugmentedThunk{S}, ReverseThunk{S}}

function Base.show(io::IO, thunk::Thunk{<:Signature{M, <:Any, Call}}) where {M, Call}
    return print(io, nameof(typeof(thunk)), "(", M(), ", ", join(Call.parameters, ", "), ")")
end

"""
    autodiff_thunk(mode, FunctionAnnotation, ReturnActivity, ArgumentAnnotations...)

A derivative as callables, given the annotation types. They take an annotated `f`.

- `ReverseSplitWithPrimal` and `ReverseSplitNoPrimal` give `(forward, reverse)`.
  `forward(f, args...)` returns `(tape, y, shadow)`. For an `Active` result, call
  `reverse(f, args..., seed, tape)`. For a `Duplicated` one, write the seed into `shadow` and
  call `reverse(f, args..., tape)`. Either returns `((d1, ..., dn),)` and uses up the tape.
- `ForwardSplit` gives `(record, push)`. `record(f, args...)` returns `(tape, y)`.
  `push(f, args..., tape)` returns `(dy,)`, and may be called again with other tangents.
- `Forward` and `ForwardWithPrimal` give one callable that returns what [`autodiff`](@ref) does.
"""
@inline function autodiff_thunk(mode::Mode, ::Type{FA}, ::Type{RA}, args::Vararg{Type, N}) where {FA, RA <:
    Annotation, N}
    return thunks(mode, signature_type(mode, RA, FA, args...))
end

Base.@assume_effects :foldable function signature_type(mode::Mode, RA::Type, given::Type...)
    call = map(own, given)
    check_annotations(mode, RA, Tuple{call...})
    return Signature{typeof(mode), RA, Tuple{call...}}
end

thunks(::Union{ForwardMode, ForwardErrorMode}, ::Type{S}) where {S} = ForwardThunk{S}()
thunks(::ForwardModeSplit, ::Type{S}) where {S} = RecordThunk{S}(), PushThunk{S}()
thunks(::ReverseModeSplit, ::Type{S}) where {S} = AugmentedThunk{S}(), ReverseThunk{S}()

function thunks(::ReverseMode, ::Type)
    return refuse(
        "Use `ReverseSplitWithPrimal` or `ReverseSplitNoPrimal`, or call `autodiff`.",
        "`autodiff_thunk` does not take a combined reverse mode.",
    )
end

"""
    tape_type(splitmode, FunctionAnnotation, ReturnActivity, ArgumentAnnotations...)
    tape_type(job, splitmode, FunctionAnnotation, ReturnActivity, ArgumentAnnotations...)

The type of the tapes of the thunks that [`autodiff_thunk`](@ref) gives for the same arguments.
Given a GPUCompiler job, it is one thread's tape for [`autodiff_deferred_thunk`](@ref), in kernels
with that job's configuration.
"""
@inline function tape_type(
    mode::Union{ReverseModeSplit, ForwardModeSplit},
    ::Type{FA},
    ::Type{RA},
    args::Vararg{Type, N},
) where {FA, RA <: Annotation, N}
    S = signature_type(mode, RA, FA, args...)
    return mode isa ReverseModeSplit ? ReverseTape{S} : ForwardTape{S}
end

function (::ForwardThunk{S})(call::Vararg{Any, N}) where {S, N}
    return differentiate(mode_of(S()), return_activity(S()), check_call(S(), call), batch_of(S()))
end

@noinline function refuse_tape(@nospecialize(tape))
    return refuse(
        "Pass, as the last argument, the tape from the other thunk of the same `autodiff_thunk` call.",
        "A ",
        nameof(typeof(tape)),
        " that this thunk's first sweep did not make was given as the tape.",
    )
end

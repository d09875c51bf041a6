"""
DifferentiationInterface's pushforward, pullback and gradient, from which it builds its other operators.
Every context is `Const`, since a value that passes through a constant buffer keeps its derivative.
"""
module EnzymeRSDifferentiationInterfaceExt

using ADTypes: ADTypes
import DifferentiationInterface as DI
using EnzymeRS
using EnzymeRS: Layouts, Annotations, Shadows, Engine, API

const Backends = Base.get_extension(EnzymeRS, :EnzymeRSADTypesExt)
using .Backends: AutoEnzymeRS as Backend, Reversing, switched

const Contexts{C} = Vararg{DI.Context, C}

DI.check_available(::Backend) = true

# Reverse over reverse is slower, and a pushforward runs in forward mode whatever the back end's mode is.
DI.hvp_mode(::Reversing) = DI.ForwardOverReverse()

function DI.pick_batchsize(::Backend, count::Integer)
    return DI.BatchSizeSettings{DI.reasonable_batchsize(count, API.DEFAULT_WIDTH)}(count)
end

constants(contexts::Tuple) = map(context -> Const(DI.unwrap(context)), contexts)

"`x` in a form that can have a shadow: integers become floats, and a range becomes a vector."
varied(x) = x
varied(x::Union{Integer, Complex{<:Integer}, AbstractArray{<:Integer}}) = float(x)
varied(x::Union{AbstractRange{<:Integer}, AbstractRange{<:AbstractFloat}}) = float(collect(x))

"A new shadow of `x` with the entries of `t`, which may have another type."
function shadow_like(x::T, t) where {T}
    x isa Number && return convert(T, t)
    x isa AbstractArray || return deepcopy(t)
    return isbits(x) ? convert(T, t) : Shadows.copy_entries!(make_zero(x), t)
end

duplicated(x, (dx,)::Tuple{Any}) = Duplicated(x, dx)
duplicated(x, dxs::Tuple) = BatchDuplicated(x, dxs)
as_lanes(derivative, ::Tuple{Any}) = (derivative,)
as_lanes(derivatives, ::Tuple) = derivatives

seeded(x, ts::Tuple) = duplicated(x, map(t -> shadow_like(x, t), ts))
cleared(x, ts::Tuple) = duplicated(x, map(_ -> make_zero(x), ts))

function DI.value_and_pushforward(
    f::F,
    prep::DI.NoPushforwardPrep,
    backend::Backend,
    x,
    tx::NTuple,
    contexts::Contexts{C},
) where {F, C}
    DI.check_prep(f, prep, backend, x, tx, contexts...)
    mode = switched(ForwardWithPrimal, backend)
    dy, y = autodiff(mode, Const(f), Duplicated, seeded(varied(x), tx), constants(contexts)...)
    return y, as_lanes(dy, tx)
end

function DI.value_and_pushforward(
    f!::F,
    y,
    prep::DI.NoPushforwardPrep,
    backend::Backend,
    x,
    tx::NTuple,
    contexts::Contexts{C},
) where {F, C}
    DI.check_prep(f!, y, prep, backend, x, tx, contexts...)
    output = cleared(y, tx)
    autodiff(switched(Forward, backend), Const(f!), Const, output, seeded(varied(x), tx), constants(contexts)...)
    return y, as_lanes(output.dval, tx)
end

"Annotates `x` for reverse mode, with a zero shadow for each seed in `ty`. `collected` reads the adjoints back."
function collecting(x::T, ty::Tuple) where {T}
    kind = EnzymeRS.guess_activity(T, Reverse)
    kind <: Active && return Active(x)
    kind <: MixedDuplicated || return cleared(x, ty)
    return length(ty) == 1 ?
        MixedDuplicated(x, Ref(make_zero(x))) :
        BatchMixedDuplicated(x, map(_ -> Ref(make_zero(x)), ty))
end

function collected(input::Annotation, returned, ty::Tuple)
    lanes = as_lanes(input isa Active ? returned : input.dval, ty)
    return input isa Annotations.Mixed ? map(getindex, lanes) : lanes
end

"Whether a result of type `Y` is `Active` and not `Duplicated`. If `Y` is not concrete, the seed's type decides."
function is_seeded_by_value(::Type{Y}, seed) where {Y}
    return isconcretetype(Y) ? !Layouts.has_mutable_floats(Y) : isbits(seed)
end

function DI.value_and_pullback(
    f::F,
    prep::DI.NoPullbackPrep,
    backend::Reversing,
    x,
    ty::NTuple{W},
    contexts::Contexts{C},
) where {F, W, C}
    DI.check_prep(f, prep, backend, x, ty, contexts...)
    call = (Const(f), collecting(varied(x), ty), constants(contexts)...)
    by_value = is_seeded_by_value(Engine.result_type(map(Annotations.primal, call)), ty[1])
    mode = ReverseSplitWidth(switched(ReverseSplitWithPrimal, backend), Val(W))
    forward, backward = autodiff_thunk(
        mode,
        typeof(call[1]),
        by_value ? Active : Duplicated,
        map(typeof, Base.tail(call))...,
    )
    tape, y, shadows = forward(call...)
    derivatives, = if by_value
        seeds = map(t -> shadow_like(varied(y), t), ty)
        backward(call..., W == 1 ? seeds[1] : seeds, tape)
    else
        Layouts.holds_floats(typeof(y)) && foreach(Shadows.copy_entries!, as_lanes(shadows, ty), ty)
        backward(call..., tape)
    end
    return y, collected(call[2], derivatives[1], ty)
end

function DI.value_and_pullback(
    f!::F,
    y,
    prep::DI.NoPullbackPrep,
    backend::Reversing,
    x,
    ty::NTuple,
    contexts::Contexts{C},
) where {F, C}
    DI.check_prep(f!, y, prep, backend, x, ty, contexts...)
    input = collecting(varied(x), ty)
    derivatives, = autodiff(switched(Reverse, backend), Const(f!), Const, seeded(y, ty), input, constants(contexts)...)
    return y, collected(input, derivatives[2], ty)
end

# The preparations and the other forms of both operators, for `f(x)` and for `f!(y, x)`.
for (operator, Prep, Kind) in ((:pushforward, DI.NoPushforwardPrep, Backend), (:pullback, DI.NoPullbackPrep, Reversing))
    both = :(DI.$(Symbol(:value_and_, operator)))
    for y in ((), (:y,))
        rest = (:(prep::$Prep), :(backend::$Kind), :x, :(t::NTuple))
        call = :($both(f, $(y...), prep, backend, x, t, contexts...))
        @eval begin
            function DI.$(Symbol(:prepare_, operator, :_nokwarg))(
                strict::Val,
                f::F,
                $(y...),
                $(rest[2:end]...),
                contexts::Contexts{C},
            ) where {F, C}
                return $Prep(DI.signature(f, $(y...), backend, x, t, contexts...; strict))
            end

            function DI.$operator(f::F, $(y...), $(rest...), contexts::Contexts{C}) where {F, C}
                return $call[2]
            end

            function DI.$(Symbol(operator, :!))(
                f::F,
                $(y...),
                results::NTuple,
                $(rest...),
                contexts::Contexts{C},
            ) where {F, C}
                foreach(copyto!, results, $call[2])
                return results
            end

            function DI.$(Symbol(:value_and_, operator, :!))(
                f::F,
                $(y...),
                results::NTuple,
                $(rest...),
                contexts::Contexts{C},
            ) where {F, C}
                value, derivatives = $call
                foreach(copyto!, results, derivatives)
                return value, results
            end
        end
    end
end

function DI.prepare_gradient_nokwarg(strict::Val, f::F, backend::Reversing, x, contexts::Contexts{C}) where {F, C}
    return DI.NoGradientPrep(DI.signature(f, backend, x, contexts...; strict))
end

function DI.value_and_gradient(f::F, prep::DI.NoGradientPrep, backend::Reversing, x, contexts::Contexts{C}) where {F, C}
    DI.check_prep(f, prep, backend, x, contexts...)
    (; derivs, val) = gradient(switched(ReverseWithPrimal, backend), f, varied(x), constants(contexts)...)
    return val, derivs[1]
end

function DI.value_and_gradient!(
    f::F,
    result,
    prep::DI.NoGradientPrep,
    backend::Reversing,
    x,
    contexts::Contexts{C},
) where {F, C}
    DI.check_prep(f, prep, backend, x, contexts...)
    if typeof(result) === typeof(x) && ismutable(x) && (x isa Array || !(x isa AbstractArray))
        remake_zero!(result)
        mode = switched(ReverseWithPrimal, backend)
        _, y = autodiff(mode, Const(f), Active, Duplicated(x, result), constants(contexts)...)
        return y, result
    end
    y, derivative = DI.value_and_gradient(f, prep, backend, x, contexts...)
    return y, copyto!(result, derivative)
end

function DI.gradient(f::F, prep::DI.NoGradientPrep, backend::Reversing, x, contexts::Contexts{C}) where {F, C}
    return DI.value_and_gradient(f, prep, backend, x, contexts...)[2]
end

function DI.gradient!(f::F, result, prep::DI.NoGradientPrep, backend::Reversing, x, contexts::Contexts{C}) where {F, C}
    return DI.value_and_gradient!(f, result, prep, backend, x, contexts...)[2]
end

end

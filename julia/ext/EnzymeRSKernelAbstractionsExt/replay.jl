# The reverse sweep runs a kernel again, on copies. Its derivative is that of the first run only if both do the same. So the
# replay starts from the same arrays and random numbers, and what it writes is compared with what the first run wrote.

"An adaptor that replaces each array of a call by `f` of it."
struct EachArray{F}
    f::F
end

Adapt.adapt_storage(each::EachArray, x::DenseArray) = each.f(x)

function arrays_of(call::Tuple)
    found = DenseArray[]
    Adapt.adapt(EachArray(x -> (push!(found, x); x)), call)
    return found
end

struct Replay
    # A copy of the kernel's function and arguments from before the launch.
    call::Tuple
    # The copy of each array without floats. Such an array is its own shadow, so shadows must lead to the copy too.
    constants::IdDict{DenseArray, DenseArray}
    # A back end that the host emulates draws from the launching task's generator.
    generator::Random.Xoshiro
    # Each array of `call` that the first run has changed, and what it made of that.
    results::Vector{Pair{DenseArray, DenseArray}}
end

"Calls `launch()`, which runs `call`, and keeps what its replay needs."
function Replay(launch::F, call::Tuple) where {F}
    constants = IdDict{DenseArray, DenseArray}()
    own(x::DenseArray) = holds_floats(eltype(x)) ? x : get!(() -> copy(x), constants, x)::typeof(x)
    replay = Replay(Adapt.adapt(EachArray(own), Shadows.copy_floats(call)), constants, copy(Random.default_rng()), [])
    launch()
    for (before, after) in zip(arrays_of(replay.call), arrays_of(call))
        isequal(before, after) || push!(replay.results, before => copy(after))
    end
    return replay
end

"Calls `launch(call, shadows)`, and refuses a run that differs from the first."
function run_again(launch::F, site::BoxedSite, replay::Replay, shadows::Tuple) where {F}
    own, present = Adapt.adapt(EachArray(x -> get(replay.constants, x, x)::typeof(x)), shadows),
        copy(Random.default_rng())
    copy!(Random.default_rng(), replay.generator)
    try
        launch(replay.call, own)
    finally
        copy!(Random.default_rng(), present)
    end
    all(((again, first),) -> isequal(again, first) || differs_by_rounding(again, first, replay.call), replay.results) ||
        refuse(
            site,
            "Give the launch a `workgroupsize`, and take slots from atomic counters in an earlier kernel that has no floats.",
            "A kernel has given other results when the reverse sweep ran it again.",
        )
    return nothing
end

"""
Atomic additions come in any order, and the derivative may fuse other operations than the kernel does. A result may have
cancelled, so its error is measured against the largest float of the launch.
"""
function differs_by_rounding(a::DenseArray, b::DenseArray, call::Tuple)
    scale = maximum(x -> mapreduce(magnitude, max, x; init = 0.0f0), arrays_of(call))
    return mapreduce((x, y) -> is_close(x, y, scale), &, a, b; init = true)
end

magnitude(x) = max(0.0f0, 0.0f0, map(v -> isfinite(Float32(v)) ? abs(Float32(v)) : 0.0f0, first(take_apart(x)))...)

function is_close(x::T, y::T, scale::Float32) where {T}
    (x_floats, x_others), (y_floats, y_others) = take_apart(x), take_apart(y)
    is_near(u, v) = isequal(u, v) || abs(u - v) <= sqrt(eps(typeof(u))) * max(scale, abs(u))
    return x_others === y_others && all(map(is_near, x_floats, y_floats))
end

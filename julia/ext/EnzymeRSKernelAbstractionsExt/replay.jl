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

# A back end that the host emulates draws from the launching task's generator, and most others take a seed from it.
Device.launch_generator(::Backend) = Random.default_rng()

mutable struct Replay
    # A copy of the kernel's function and arguments from before the launch.
    call::Tuple
    # The copy of each array without floats. Such an array is its own shadow, so shadows must lead to the copy too.
    const constants::IdDict{DenseArray, DenseArray}
    # The state of the back end's generator.
    const generator::Random.Xoshiro
    # Each array of `call` that the first run has changed, and what it made of that.
    const results::Vector{Pair{DenseArray, DenseArray}}
    # A copy of each array as the first run left it, by the `objectid` of the array itself.
    const versions::Dict{UInt, DenseArray}
    # Whether any of those holds an infinity.
    has_infinity::Bool
end

# The bits of `compare_elements`, so that one pass over an array finds both.
const DIFFERS, INFINITE = Int32(1), Int32(2)

compare_elements(before, after) = DIFFERS * !isequal(before, after) | INFINITE * is_infinite(after)

"Calls `launch()`, which runs `call`, and keeps what its replay needs."
function Replay(launch::F, call::Tuple, generator::Random.AbstractRNG) where {F}
    constants = IdDict{DenseArray, DenseArray}()
    own(x::DenseArray) = holds_floats(eltype(x)) ? x : get!(() -> copy(x), constants, x)::typeof(x)
    replay = Replay(
        Adapt.adapt(EachArray(own), Shadows.copy_floats(call)),
        constants,
        copy(generator),
        [],
        Dict(),
        false,
    )
    launch()
    for (before, after) in zip(arrays_of(replay.call), arrays_of(call))
        found = mapreduce(compare_elements, |, before, after; init = Int32(0))
        replay.has_infinity |= found & INFINITE != 0
        version = found & DIFFERS == 0 ? before : last(last(push!(replay.results, before => copy(after))))
        replay.versions[objectid(after)] = version
    end
    return replay
end

"""
Drops the copies of the arrays that a launch has left as they were, where an `earlier` one has an equal copy. Those
replays run later, so they cannot have changed it. The contents are compared, since anything may have written the array.
"""
function share_copies!(replay::Replay, earlier::Vector{Replay})
    shared, changed = IdDict{DenseArray, DenseArray}(), IdSet{DenseArray}(map(last, replay.results))
    for (id, own) in collect(replay.versions)
        index = own in changed ? nothing : findfirst(other -> haskey(other.versions, id), earlier)
        known = index === nothing ? nothing : earlier[index].versions[id]
        typeof(known) === typeof(own) && isequal(known, own) || continue
        # A replay must see in one array what it writes through another.
        any(other -> other !== own && Base.mightalias(other, own), arrays_of(replay.call)) && continue
        shared[own] = replay.versions[id] = known
    end
    isempty(shared) && return nothing
    replay.call = Adapt.adapt(EachArray(x -> get(shared, x, x)::typeof(x)), replay.call)
    map!(x -> get(shared, x, x), values(replay.constants))
    return nothing
end

"Calls `launch(call, shadows)`, and refuses a run that differs from the first."
function run_again(launch::F, site::BoxedSite, replay::Replay, shadows::Tuple, generator::Random.AbstractRNG) where {F}
    own, present = Adapt.adapt(EachArray(x -> get(replay.constants, x, x)::typeof(x)), shadows), copy(generator)
    copy!(generator, replay.generator)
    try
        launch(replay.call, own)
    finally
        copy!(generator, present)
    end
    all(((again, first),) -> isequal(again, first) || differs_by_rounding(again, first, replay.call), replay.results) ||
        refuse(
            site,
            "Take slots from atomic counters in an earlier kernel that has no floats.",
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

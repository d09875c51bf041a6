# The two thunks of split reverse mode. User code runs between them, and may seed the result's shadow or change the
# arguments' shadows. So the reverse thunk first checks that it has the same shadows as the forward thunk had.

"What the forward sweep of a split reverse mode keeps for one reverse sweep."
mutable struct ReverseTape{S <: Signature}
    @atomic state::Any # a `BetweenSweeps`, or `nothing` once it is used
end

Base.show(io::IO, tape::ReverseTape) = print(io, "ReverseTape(", (@atomic tape.state) === nothing ? "used" : "…", ")")

"The contents of a `ReverseTape`: the engine's tape, and the call as the forward sweep saw it."
struct BetweenSweeps{T, Call <: Tuple, Shadows <: Tuple, Y, Results, Exposed, Boxes}
    tape::T
    call::Call
    shadows::Shadows
    y::Y
    result_shadows::Results
    exposed::Exposed # the result's shadows as the caller got them
    # The boxes of floats in the shadows. The reverse sweep adds to these very boxes, so none may be replaced.
    boxes::Boxes
end

wants_result_shadow(::Type{RA}, ::Type{R}) where {RA, R} = !(RA <: Const) && holds_floats(R)

"The shadows of the result as values. Those of a result whose type is not concrete come boxed."
result_values(::Type{R}, shadows::Tuple) where {R} = isconcretetype(R) ? shadows : map(box -> box.value, shadows)

function (::AugmentedThunk{S})(given::Vararg{Any, N}) where {S, N}
    call = check_call(S(), given)
    mode, RA, batch = mode_of(S()), return_activity(S()), batch_of(S())
    primals = map(primal, call)
    R = result_type(primals)
    check_result_type(RA, R)
    isconcretetype(R) && check_split_result(RA, R)
    shadows = map(a -> accumulators(a, batch), call)
    want = Val(wants_result_shadow(RA, R))
    tape, y, result_shadows = augmented_sweep(Config(mode, batch), want, primals, shadows)
    isconcretetype(R) || is_exposed_in_ref(RA, R, y) || check_split_result(RA, typeof(y))
    exposed = if RA <: Union{Const, Active}
        nothing
    else
        values = tangents(y, result_shadows === nothing ? nothing : result_values(R, result_shadows), batch)
        is_exposed_in_ref(RA, R, y) ? map(Base.RefValue, values) : values
    end
    state = BetweenSweeps(tape, call, shadows, y, result_shadows, exposed, find_boxes((shadows, exposed)))
    return ReverseTape{S}(state), needs_primal(mode) ? y : nothing, exposed === nothing ? nothing : pack(batch, exposed)
end

"""
Whether the caller gets each shadow of the result `y` in a `Ref`, and seeds it there. That goes for an immutable `y`
under `Duplicated` too, if its type `R` is known only at run time, since no one activity then suits all results.
"""
function is_exposed_in_ref(::Type{RA}, ::Type{R}, ::Y) where {RA, R, Y}
    RA <: Union{Const, Active} && return false
    return RA <: Mixed || !isconcretetype(R) && holds_floats(Y) && !has_mutable_floats(Y)
end

function check_split_result(::Type{RA}, ::Type{R}) where {RA, R}
    (RA <: Union{Const, Mixed} || !holds_floats(R) || (RA <: Active) != has_mutable_floats(R)) && return nothing
    return refuse(
        string("Use the return activity `", nameof(guess_activity(R, Reverse)), "`."),
        "A result of type ",
        R,
        " cannot be seeded with the return activity `",
        nameof(RA),
        "`.",
    )
end

function (::ReverseThunk{S})(args::Vararg{Any, N}) where {S, N}
    RA, batch = return_activity(S()), batch_of(S())
    usage = RA <: Active ? "Call `reverse(f, args..., seed, tape)`." : "Call `reverse(f, args..., tape)`."
    has_seed = RA <: Active || RA <: Mixed && N == call_length(S()) + 2
    call, tape = split_call(S(), args, has_seed ? 2 : 1, usage), last(args)
    tape isa ReverseTape{S} || refuse_tape(tape)
    state = @atomic tape.state
    state === nothing && refuse_used_tape()
    seed = has_seed ? args[end - 1] : nothing
    # The result type is that of the function as it was, even if it has been redefined.
    shadows = Base.invoke_in_world(state.tape.sweep.world::UInt, finish_sweeps, tape, state, call, seed)
    return (deliver_all(call, shadows::typeof(map(a -> lanes(a, batch), call)), batch),)
end

# Seeds the result and runs the reverse sweep. All checks come before the tape is used up, so that the user can correct
# a refused call and try again.
function finish_sweeps(tape::ReverseTape{S}, state::BetweenSweeps, call::Tuple, seed) where {S}
    RA, batch = return_activity(S()), batch_of(S())
    primals = map(primal, state.call)
    R = result_type(primals)
    foreach(check_same_shadow, call, state.call)
    shadows = map((a, dxs) -> a isa Mixed ? lanes(a, batch) : dxs, call, state.shadows)
    has_only_boxes((shadows, state.exposed), state.boxes) ||
        refuse(
            "Hold floats that are seeded or cleared between the sweeps in fields and arrays of a concrete type.",
            "A float in an abstractly typed slot of a shadow was replaced between the two sweeps.",
        )
    seeds = inline_seeds(RA, R, state, seed, batch)
    take_state!(tape)
    results = state.result_shadows
    if seeds !== nothing
        isconcretetype(R) ? (results = seeds) : foreach(seed!, results, seeds)
    end
    return reverse_sweep(state.tape, results, primals, shadows)
end

function take_state!(tape::ReverseTape)
    (@atomicswap tape.state = nothing) === nothing && refuse_used_tape()
    return nothing
end

function check_same_shadow(now::Annotation, before::Annotation)
    return now isa Union{Const, Active} ||
        now.dval === before.dval ||
        refuse(
            "Pass the same annotations to both sweeps.",
            "The reverse sweep got another shadow for a ",
            eltype(now),
            " than the forward sweep.",
        )
end

"The result's shadows with the caller's seeds in their inline floats, or `nothing` if there are none."
function inline_seeds(::Type{RA}, ::Type{R}, state::BetweenSweeps, seed, batch::Batch) where {RA, R}
    (state.result_shadows === nothing || !holds_floats(typeof(state.y))) && return nothing
    RA <: Active && return lane_seeds(state.y, seed, batch)
    is_exposed_in_ref(RA, R, state.y) || return nothing
    shadows = map(getindex, state.exposed)
    return seed === nothing ? shadows : map(with_seed, shadows, lane_seeds(state.y, seed, batch))
end

"The shadow of a mixed result, with the inline floats of `seed` added. Its mutable parts are seeded in place."
function with_seed(shadow, seed)
    own_objects = IdSet{Any}()
    mutable_objects(holds_floats, Any[shadow], own_objects)
    all(iszero, floats_of(zero_inline(seed), own_objects)) ||
        refuse(
            "Write those into the shadow that the forward sweep has returned.",
            "The seed has floats in mutable memory that is not the result's shadow.",
        )
    return add_inline(shadow, seed)
end

function lane_seeds(y, seed, ::Batch{W, Tupled}) where {W, Tupled}
    Tupled &&
        !(seed isa NTuple{W, Any}) &&
        refuse(
            "Pass one seed for each shadow.",
            "A batch of width $W needs a tuple of $W seeds, but got a ",
            typeof(seed),
            ".",
        )
    return map(s -> as_seed(y, s), Tupled ? seed : (seed,))
end

function as_seed(::Y, seed) where {Y}
    seed isa Y && return seed
    Y <: Number && seed isa (Y <: Real ? Real : Number) && return convert(Y, seed)
    return refuse("Pass a seed of the result's type.", "The seed is a ", typeof(seed), ", but the result is a ", Y, ".")
end

function refuse_used_tape()
    return refuse("Run the forward sweep again for each reverse sweep.", "This tape has been used already.")
end

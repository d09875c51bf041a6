# The engine's entry points for the API. `primals` is `(f, args...)`. `shadows` has `nothing` for each constant, and
# otherwise a tuple with one shadow for each lane. `want` says whether the result has a derivative. Floats in an
# immutable shadow are passed by value, so reverse sweeps return the shadows again, with the adjoints added.

"The type in which an `Outcome` stores a result of the inferred type `R`. Unless `R` is concrete, the result is boxed."
stored_type(::Type{R}) where {R} = isconcretetype(R) ? R : Any

@inline function job(::Val{Mode}, ::C, ::Val{Want}, ::Type{R}) where {Mode, C <: Config, Want, R}
    return Job{Mode, C, stored_type(R), Want, :user, false}()
end

"Gives the result, and a tuple of its tangents if they are wanted."
@inline function forward_sweep(config::Config, want::Val, primals::Tuple, shadows::Tuple, mode::Val = Val(:forward))
    R = result_type(primals)
    y, dys = run_sweeps(job(mode, config, want, R), nothing, primals, shadows, nothing, false)
    return y.value::R, dys === nothing ? nothing : map(dy -> with_own_tables(y.value, dy.value)::R, dys)
end

@inline function error_sweep(config::Config, primals::Tuple, shadows::Tuple)
    return forward_sweep(config, Val(holds_floats(result_type(primals))), primals, shadows, Val(:error))
end

"Runs both sweeps. `seeds` is `nothing`, or a tuple of adjoints of the result. The result is returned only if `kept`."
@inline function reverse_sweeps(config::Config, seeds::Union{Nothing, Tuple}, primals::Tuple, shadows::Tuple, kept::Val)
    R, mode = result_type(primals), kept isa Val{true} ? Val(:reverse) : Val(:gradient)
    outcomes = seeds === nothing ? nothing : map(Outcome{stored_type(R)}, seeds)
    y, updated = run_sweeps(job(mode, config, Val(seeds !== nothing), R), nothing, primals, shadows, outcomes, false)
    return y === nothing ? nothing : y.value::R, updated
end

"Adds `seed` in place to the adjoint in `box`. It must add, since a result may share its box with an argument."
function seed!(box::Box, @nospecialize(seed))
    has_inline_floats(typeof(seed)) && transfer_floats!(box.value, add_inline(box.value, seed))
    return nothing
end

"What is kept between the sweeps of split reverse mode."
struct Suspended
    tape::Tape
    sweep::Sweep
    # A `NestedSweep` if the first sweep ran inside another derivative, or else `nothing`.
    nested::Any
end

"""
Runs the forward sweep of split reverse mode. Returns a `Suspended`, the result, and its shadows if they are wanted.
`keeps_results` says that the user may keep those shadows, so that later calls must not reuse temporary ones.
"""
function augmented_sweep(config::Config, want::Val, primals::Tuple, shadows::Tuple, keeps_results::Bool = true)
    R, tape = result_type(primals), acquire_tape(!keeps_results && !any(may_take_shadows, shadows))
    sweep, y, dys = first_sweep(job(Val(:split), config, want, R), tape, primals, shadows)
    results = dys === nothing ? nothing : map(dy -> isconcretetype(R) ? dy.value : Box(dy.value), dys)
    return Suspended(tape, sweep, nothing), y.value::R, results
end

may_take_shadows(lanes::Union{Nothing, Tuple}) = lanes !== nothing && takes_pointers(typeof(lanes[1]))

"Runs the reverse sweep and returns the arguments' shadows. `results` are the shadows from `augmented_sweep`, seeded."
function reverse_sweep(suspended::Suspended, results::Union{Nothing, Tuple}, primals::Tuple, shadows::Tuple)
    suspended.nested === nothing || refuse(OTHER_LEVEL.hint, OTHER_LEVEL.message)
    R = result_type(primals)
    outcome(result) = isconcretetype(R) ? Outcome{R}(result) : Outcome(result)
    updated = second_sweep(
        suspended.sweep,
        suspended.tape,
        shadows,
        Box(results === nothing ? nothing : map(outcome, results)),
    )
    release_tape(suspended.tape)
    return updated::typeof(shadows)
end

"The text of the module that `run_sweeps` would hand to Julia."
function derivative_ir(mode::Symbol, config::Config, primals::Tuple, shadows::Tuple)::String
    R = result_type(primals)
    want = holds_floats(R) && (mode === :forward || R <: Float)
    order = Order(typeof(job(Val(mode), config, Val(want), R)), typeof(primals), typeof(shadows))
    return with_program(program -> compile(order, program, true).code, root_signature(order), Base.get_world_counter())
end

# Runs a derivative whose two sweeps are separate calls, in split reverse mode or split forward mode. The user's thunks
# and boxed calls both come through here. A boxed call in forward mode uses only `first_sweep`.

"A derivative whose first sweep has run."
mutable struct Sweep{J <: Job, Primals <: Tuple, Shadows <: Tuple, Seeds}
    const job::J
    const primals::Primals
    const shadows::Shadows
    # The `Outcome`s of the result's shadows, or `nothing`.
    const seeds::Seeds
    # The world age of the first sweep. Only the code of that world can read its tape, whatever is redefined later.
    const world::UInt
end

"Runs the function. Returns a `Sweep`, the `Outcome` of the result, and the `Outcome`s of its shadows or `nothing`."
@inline function first_sweep(
    job::Job{Mode, C, R, Want, Caller, IsGuarded},
    tape::Tape,
    primals::Tuple,
    shadows::Tuple,
) where {Mode, C, R, Want, Caller, IsGuarded}
    run() = run_sweeps(job, tape, primals, shadows, Box(nothing), false)::Tuple
    y, dys = IsGuarded ? breaking_on_failure(run, tape) : run()
    return Sweep(job, primals, shadows, dys, Compat.tls_world_age()), y, dys
end

"""
Runs `body`. If it throws, the tape is left half written and is marked as broken, so that the program cannot catch the
exception and go on.
"""
function breaking_on_failure(body::F, tape::Tape) where {F}
    try
        return body()
    catch
        tape.is_broken = true
        rethrow()
    end
end

"""
In split reverse mode, runs the reverse sweep and returns the arguments' shadows, with the adjoints of their inline
floats added. In split forward mode, runs a push sweep on `shadows` and returns the `Outcome`s of the result's tangents.
"""
@inline function second_sweep((; job, primals, world)::Sweep, tape::Tape, shadows::Tuple, seeds::Box)
    world == Compat.tls_world_age() && return (run_sweeps(job, tape, primals, shadows, seeds, true)::Finished).shadows
    return (Base.invoke_in_world(world, run_sweeps, job, tape, primals, shadows, seeds, true)::Finished).shadows
end

second_sweep(sweep::Sweep, tape::Tape) = second_sweep(sweep, tape, sweep.shadows, Box(sweep.seeds))

# A `Sweep` is also the pullback of a boxed call. Its adjoints are added in place to boxes, so nothing is returned.
(sweep::Sweep)(tape::Tape) = (second_sweep(sweep, tape); nothing)

"A `SimpleVector` of the boxes in `holders`. Going through a tuple would copy the values out of their boxes."
@generated function contents_of(holders::NTuple{N, Union{Box, Outcome{Any}}}) where {N}
    return Expr(:call, Core.svec, Any[:(getfield(getfield(holders, $i), 1)) for i in 1:N]...)
end

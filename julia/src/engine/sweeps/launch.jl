# The one way to run a derivative whose two sweeps are separate calls: split reverse mode and split forward mode, for
# the user and for each call that a derivative makes through Julia. A forward derivative has only the first.

"A derivative whose first sweep has run."
mutable struct Sweep{J <: Job, Primals <: Tuple, Shadows <: Tuple, Seeds}
    const job::J
    const primals::Primals
    const shadows::Shadows
    # The `Outcome`s of the result's shadows, or `nothing`.
    const seeds::Seeds
    # The tape fits only the code that wrote it, whatever is redefined afterwards.
    const world::UInt
end

"Runs the function. Gives a `Sweep`, the `Outcome` of the result, and those of its shadows or `nothing`."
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

"Runs `body`. If that throws, it leaves records that cannot be read, so the program may not catch the exception."
function breaking_on_failure(body::F, tape::Tape) where {F}
    try
        return body()
    catch
        tape.is_broken = true
        rethrow()
    end
end

"""
Runs the reverse sweep, and gives the arguments' shadows with the adjoints of their inline floats added. Or runs a push
sweep on these `shadows`, and gives the `Outcome`s of the result's tangents.
"""
@inline function second_sweep((; job, primals, world)::Sweep, tape::Tape, shadows::Tuple, seeds::Box)
    world == Compat.tls_world_age() && return (run_sweeps(job, tape, primals, shadows, seeds, true)::Finished).shadows
    return (Base.invoke_in_world(world, run_sweeps, job, tape, primals, shadows, seeds, true)::Finished).shadows
end

second_sweep(sweep::Sweep, tape::Tape) = second_sweep(sweep, tape, sweep.shadows, Box(sweep.seeds))

# As a pullback, for a call whose arguments are all in boxes and so have their adjoints added in place.
(sweep::Sweep)(tape::Tape) = (second_sweep(sweep, tape); nothing)

"The boxes that `holders` hold. A tuple in between would take the values out of their boxes."
@generated function contents_of(holders::NTuple{N, Union{Box, Outcome{Any}}}) where {N}
    return Expr(:call, Core.svec, Any[:(getfield(getfield(holders, $i), 1)) for i in 1:N]...)
end

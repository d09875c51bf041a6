# Exceptions that the program catches, with active work on both sides of the throw.
# Bounds checks: forced, default

using EnzymeRS, Test, Main.Support

# No exception is raised.
function guarded_log(x)
    s = 0.0
    calls = Ref(0)
    for v in x
        try
            s += log(v) * v
        catch
            s = -Inf
        finally
            calls[] += 1
        end
    end
    return s / calls[]
end
@testset "try_not_taken" check_gradient(guarded_log, [0.5, 1.7, 2.2])

# Work done before the exception is kept, and the handler checks its type.
function fallback_on_error(x)
    s = 0.0
    for v in x
        try
            s += v^2
            s *= sqrt(v)
        catch err
            err isa DomainError || rethrow()
            s += 3sin(v)
        end
    end
    return s
end
@testset "try_taken" check_gradient(fallback_on_error, [1.3, -0.6, 0.8, -1.5])

# The throw comes from deep in a loop of a callee that has already overwritten its argument.
@noinline function drain!(u, limit)
    for i in eachindex(u)
        u[i] = sin(u[i]) * u[mod1(i - 1, end)]
        i > 2 && u[i] < limit && error("drained at $i")
    end
    return sum(u)
end
@noinline drain_twice!(u, limit) = drain!(u, -9.0) * drain!(u, limit)
function partial_work(x)
    u, s = copy(x), 0.0
    for limit in (9.0, -9.0, 9.0)
        try
            s += drain_twice!(u, limit)
        catch
            s += u[2] * u[3]
        end
        u .+= x
    end
    return s
end
@testset "partial_work_of_callees" check_gradient(partial_work, wave(5; shift = 1.5))

# An inner handler passes the exception on, and both `finally` blocks compute.
function nested_handlers(x)
    s = x[1]
    for v in x
        try
            try
                s += log(v) * x[2]
            catch e
                s *= 1 + v^2
                rethrow()
            finally
                s += cos(s)
            end
        catch e
            e isa DomainError || rethrow()
            s -= v * x[3]
        finally
            s /= 2
        end
    end
    return s
end
@testset "nested_handlers" check_gradient(nested_handlers, [0.8, -0.4, 1.3, -1.1])

# Floats and arrays travel in the exception, past a call that is dispatched at run time too.
struct Diverged <: Exception
    residual::Float64
    state::Vector{Float64}
end
@noinline diverge(u) = u[1] > 0 ? throw(Diverged(u[1] * u[2], u.^2)) : u[3]
function carried_floats(x, call)
    try
        return call(diverge, 2x)
    catch e
        e isa Diverged || rethrow()
        return e.residual * sum(e.state)
    end
end
@testset "floats_in_exception" check_gradient(x -> carried_floats(x, (f, u) -> f(u)), [0.5, 1.2, -0.7])
@testset "floats_in_exception_dynamic" check_gradient(
    x -> carried_floats(x, (f, u) -> Base.inferencebarrier(f)(u)::Float64),
    [0.5, 1.2, -0.7],
)

# A loop ends with a bounds error, and `return` leaves a lock.
const GUARD = ReentrantLock()
function until_out_of_bounds(x)
    s, i = 0.0, 0
    try
        while true
            s = tanh(s) + x[i += 1]^2
        end
    catch e
        e isa BoundsError || rethrow()
    end
    return lock(() -> s * x[1], GUARD)
end
@testset "bounds_error_and_lock" check_gradient(until_out_of_bounds, wave(4))

@testset "an exception that is not caught passes through" begin
    f(x) = try
        log(x)
    catch e
        e isa BoundsError || rethrow()
        0.0
    end
    @test_throws DomainError gradient(Reverse, f, -1.0)
    @test gradient(Reverse, f, 2.0) == (0.5,)
end

@testset "a handler cannot swallow a refusal" begin
    scramble(x) = reinterpret(Float64, reinterpret(UInt64, x) >> 1)
    function swallow(f, x)
        try
            return f(x)::Float64
        catch
            return 0.0
        end
    end
    for f in (x -> swallow(scramble, x), x -> swallow(Base.inferencebarrier(scramble), x))
        @test occursin("bits", refusal(() -> gradient(Reverse, f, 0.5)))
    end
end

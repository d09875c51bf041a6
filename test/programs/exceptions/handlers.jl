# Floats that exceptions carry, and handlers among other constructs.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

const X = [0.7, -1.3, 2.1]
hide(x) = Base.inferencebarrier(x)

function offending_values(x)
    s = 0.0
    for f in (sqrt, log), v in x
        s += try
            f(v * x[1])
        catch e
            e.val^2
        end
    end
    try
        s += sqrt(x[2] * x[3])
    catch e
        e isa DomainError || rethrow()
        s *= e.val::Float64
    end
    return s
end
@testset "DomainError from Base" check_gradient(offending_values, X)

@noinline checked(v) = v < 0 ? throw(DomainError(2v, "negative")) : v

function own_domain_error(x)
    try
        return checked(x[1]) * checked(x[2] * x[3])
    catch e
        return e.val * x[1]
    end
end
@testset "DomainError from the program" check_gradient(own_domain_error, X)

function inexact_value(x)
    try
        return Int(x[1]) * x[2]
    catch e
        return e.args[end] * x[2]
    end
end

@testset "InexactError" check_gradient(inexact_value, X)

function indexed_array(x)
    try
        return (2x)[length(x) + 1]
    catch e
        return sum(e.a)
    end
end

@testset "floats in other errors of Base are refused" begin
    for mode in (Forward, Reverse)
        @test occursin("BoundsError", refusal(() -> gradient(mode, indexed_array, X)))
    end
end

struct Partial <: Exception
    value::Float64
    rest::Vector{Float64}
end

function descend(x, depth)
    depth == 0 && throw(Partial(x[1], x.^2))
    try
        return descend(x .* x[depth], depth - 1)
    catch e
        depth == 3 && return e.value * sum(e.rest)
        isodd(depth) ? rethrow(Partial(e.value * x[2], e.rest)) : rethrow(e)
    end
end
@testset "rethrow in a recursion" check_gradient(x -> descend(x / 2, 3), X)

function leave_early(x, log)
    for v in x
        try
            v > 2 && return hide(v * log[1])
            v < 0 && continue
            log[1] *= v
        finally
            log[1] += sin(v)
        end
    end
    return 0
end

function through_finally(x)
    log = [x[2]]
    return leave_early(x, log) * log[1]
end
@testset "jumps through finally" check_gradient(through_finally, X)

function nested_handlers(x)
    kept = Any[]
    for v in x
        try
            throw(Partial(v^2, x))
        catch outer
            try
                v < 0 && throw(v * x[1])
            catch inner
                push!(kept, inner)
            end
            push!(kept, outer.value)
        end
    end
    try
        try
            throw(Partial(x[1] * x[2], x))
        finally
            try
                throw(Partial(x[3], x))
            catch
            end
        end
    catch e
        push!(kept, e.value)
    end
    return prod(kept)
end
@testset "nested handlers" check_gradient(nested_handlers, X)

# The constant equals the thrown number, and must not get its derivative.
function equal_constant(x)
    try
        throw(x[1])
    catch e
        return e * same_number
    end
end
same_number = X[1]
@testset "a thrown number" check_gradient(equal_constant, X)

@testset "leaving a loop from inside its try block" begin
    function search(x)
        total = 0.0
        for i in eachindex(x)
            try
                x[i] > 1.2 && break
                total += sqrt(x[i])
                total > 9 && return total * sum(abs2, x)
            catch
                total *= x[i]
                i > 3 && return total * x[1]
            end
        end
        try
            return log(total) * x[2]
        catch
            return total * x[3]
        end
    end
    for x in ([0.5, -0.3, 0.7, 1.5], [0.5, 0.3, 0.7, -1.5], fill(1.1, 10))
        check_unbatched(search, x)
    end
end

@testset "a tuple that a catch block indexes and replaces" begin
    function rotate(x)
        t = (x[1], x[2], 0.4)
        for i in eachindex(x)
            try
                x[i] > 0 && error("positive")
            catch
                t = (t[3], t[mod1(i, 3)] * x[i], t[mod1(i, 2)])
            end
        end
        return t[1] * t[2] + t[3]
    end
    check_unbatched(rotate, [0.5, 0.7, -0.3, 1.1])
end

@testset "leaving two loops from inside a try block" begin
    function search_pairs(x)
        best = 0.0
        for i in eachindex(x), j in 1:i
            try
                x[j] < 0 && continue
                r = log(x[i] * x[j])
                r > 0.5 && return r * best
                best += r
            catch
                best *= x[i]
            finally
                best += 0.1 * x[j]
            end
        end
        return best
    end
    check_unbatched(search_pairs, [0.5, -0.3, 0.9, 1.7])
end

mutable struct Partial
    result::Vector{Float64}
end

@testset "a mutable object is thrown" begin
    function salvaged(x)
        try
            throw(Partial(2x))
        catch e
            return sum(abs2, (e::Partial).result)
        end
    end
    @test gradient(Reverse, salvaged, X)[1] == 8X
end

# Constant data that a call does not read, or does not change, is neither copied nor given a shadow.

using EnzymeRS, Test, Main.Support

function allocated(f, x)
    dx = zero(x)
    gradient!(Reverse, dx, f, x)
    # The first call's temporary shadows are kept for the next, unless another call has used the tape.
    EnzymeRS.Engine.drop_idle_tapes()
    return @allocated gradient!(Reverse, dx, f, x)
end

@noinline function recur(x, rows, count)
    h = rows[1]
    for i in 2:count
        h = tanh.(x .* h .+ rows[mod1(i, 4)])
    end
    return sum(h)
end

const ROWS = [wave(3; shift = i / 10) for i in 1:20_000]

mutable struct Sample
    const features::Vector{Float64}
    weight::Float64
end

function best_sample(x, samples)
    best = Sample(x.^2, x[1])
    for i in 1:5
        samples[i].weight > best.weight && (best = samples[i])
        best = Sample(best.features .* x, best.weight * sum(best.features))
    end
    return sum(best.features) * best.weight
end

@testset "a few rows of a large data set" begin
    rows, samples = copy(ROWS), [Sample(row, i / 4) for (i, row) in enumerate(ROWS)]
    problem = (; start = ROWS[2], unused = zeros(10^6))
    from_start(x) = (
        u = problem.start;
        for _ in 1:3
            u = u .* x
        end;
        sum(u)
    )
    for f in (x -> recur(x, ROWS, 6), x -> recur(x, rows, 6), x -> best_sample(x, samples), from_start)
        check_gradient(f, wave(3; shift = 0.3); widths = (2,), repeats = 2)
        @test allocated(f, wave(3)) < 100_000
    end
    check_hessian(x -> recur(x, ROWS, 3), wave(3); nested = false)
end

@testset "rows that are written keep their derivatives" begin
    rows = [zeros(2) for _ in 1:3]
    check_unbatched(x -> (rows[2] .= x; h = x[1] > 0 ? rows[2] : x; sum(abs2, h)), [1.0, 2.0])
    check_unbatched(x -> (rows[3] = 2x; recur(x, rows, 3)), [1.0, 2.0])
end

const DESIGN, TARGETS = reshape(wave(200_000), :, 100), wave(2000)

@testset "a constant matrix is not copied for the reverse sweep" begin
    loss(b) = sum(abs2, DESIGN * b - TARGETS)
    @test gradient(Reverse, loss, wave(100))[1] ≈ 2DESIGN' * (DESIGN * wave(100) - TARGETS)
    @test allocated(loss, wave(100)) < sizeof(DESIGN) / 4
end

struct Wrapper
    level::Int
    contents::Any
end

const SCOPED, SHELF = Base.ScopedValues.ScopedValue{Wrapper}(), Wrapper[]

@testset "a container that only seems constant leads to the shadow of an active array" begin
    function through_scope(x)
        y = zeros(1)
        Base.ScopedValues.with(() -> SCOPED[].contents[1] = x[1]^2, SCOPED => Wrapper(1, y))
        return y[1]
    end
    function through_global(x)
        y = zeros(1)
        Base.inferencebarrier(push!)(SHELF, Wrapper(1, y))
        (last(SHELF).contents::Vector{Float64})[1] = x[1]^2
        return y[1]
    end
    for f in (through_scope, through_global), mode in (Forward, Reverse)
        @test collect(only(gradient(mode, f, [3.0]))) == [6]
    end
end

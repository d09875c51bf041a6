# Functions of Julia's library are inactive only where nothing but that library runs.
# Bounds checks: forced

using EnzymeRS, Test, Logging, Printf, Random
using Main.Support

function aliased_noise(x)
    a = zeros(4)
    z = randn!(Xoshiro(1), a)
    z .*= x[1]
    a .+= x[2]
    return sum(a)
end

@testset "random numbers" begin
    check_unbatched(aliased_noise, [2.0, 0.5])
    check_unbatched(x -> (a = copy(x); rand!(Xoshiro(1), view(a, 1:2)); sum(a .* x)), wave(4))
    check_unbatched(wave(20)) do x
        rng, a = MersenneTwister(3), copy(x)
        return sum(rand!(rng, a, Float64) .* x) + sum(randexp!(rng, a) .* x) + rand(rng) * x[1]
    end
end

function two_cheapest(x)
    known = Dict{Int, Float64}()
    cost(i) = get!(() -> x[i]^2, known, i)
    order = sortperm(eachindex(x); by = cost)
    return cost(order[1]) + cost(order[2])
end

"Computes each element when it is first asked for."
struct LazySquares <: AbstractVector{Float64}
    x::Vector{Float64}
    known::Vector{Float64}
end

Base.size(v::LazySquares) = size(v.x)
Base.getindex(v::LazySquares, i::Int) = isnan(v.known[i]) ? (v.known[i] = v.x[i]^2) : v.known[i]
lazy_squares(x) = LazySquares(x, fill(NaN, length(x)))

@testset "callbacks and lazy arrays" begin
    check_unbatched(two_cheapest, [0.3, 1.7, -0.8])
    check_unbatched(x -> (v = lazy_squares(x); v[argmin(sortperm(v))]), [0.3, 1.7, -0.8])
    check_unbatched(x -> x[sortperm(x; by = v -> v^2)[1]]^2, wave(50))
    shown = x -> (v = lazy_squares(x); length(string(v)); sum(v))
    @test occursin("printing or logging", refusal(() -> gradient(Reverse, shown, wave(2))))
end

struct Fit
    residuals::Vector{Float64}
end

@noinline Base.summary(fit::Fit) = (; squares = sum(abs2, fit.residuals))
@noinline Base.time(fit::Fit) = sum(exp, fit.residuals)

const LAST_SHOWN = Ref(0.0)
Base.show(io::IO, fit::Fit) = (LAST_SHOWN[] = sum(fit.residuals); print(io, "Fit"))

struct Recorder <: IO
    floats::Vector{Float64}
end

Base.write(io::Recorder, x::Float64) = (push!(io.floats, x); 8)

struct Point
    x::Vector{Float64}
    name::Symbol
end

@testset "methods from outside the library" begin
    check_unbatched(x -> summary(Fit(x)).squares + time(Fit(x)), [1.0, 2.0])
    check_unbatched(x -> (string("now ", Fit(x)); LAST_SHOWN[]^2), [1.0, 2.0])
    check_unbatched(x -> (io = Recorder([]); write(io, x[1]^2); io.floats[1]), [1.5])
    check_gradient([1.0, 2.0]) do x
        println(devnull, Point(x, :a), [Point(x, :b)])
        return length(@sprintf("%.1f %s", x[1], Point([1.0], :c))) * x[1] * x[2]
    end
end

struct History <: AbstractLogger
    losses::Vector{Float64}
end

Logging.min_enabled_level(::History) = Logging.Debug
Logging.shouldlog(::History, _...) = true
Logging.handle_message(history::History, rest...; loss) = push!(history.losses, loss)

function logged(loss, x)
    history = History(Float64[])
    with_logger(() -> foreach(i -> @info("step", loss = loss(i)), 1:100), history)
    return sum(history.losses) * x[1]
end

@testset "a logger that keeps values" begin
    check_unbatched(x -> logged(float, x), [2.0])
    check_unbatched(x -> logged(i -> sin(i * x[1]), x), [0.02])
end

evaluate(e::Float64) = e
evaluate(e::Expr) = getfield(Base, e.args[1])(evaluate(e.args[2]), evaluate(e.args[3]))
parameter(::Val{p}) where {p} = p
const QUARTERS, OPTIONS = Ref(6), Dict{Symbol, Any}(:power => 1.5)

struct Weighted <: AbstractString
    weight::Float64
end

@noinline weight(s::Weighted) = s.weight

@testset "builtins and opaque types" begin
    check_gradient(x -> evaluate(:($(x[1]) * ($(x[2]) + 2.0)))::Float64, [2.0, 3.0])
    check_unbatched(x -> (parameter(Val(QUARTERS[] / 4)) * x[1])::Float64, [2.0])
    check_unbatched(x -> (parameter(Val(OPTIONS[:power])) * x[1])::Float64, [2.0])
    check_unbatched(x -> IOContext(devnull, :scale => x[1])[:scale]::Float64^2, [2.0])
    check_unbatched(x -> sum(convert(StepRangeLen{Float64}, LinRange(x[1], x[2], 4))), [1.0, 2.0])
    for mode in (Forward, Reverse)
        in_type = x -> (parameter(Val(x)) * x)::Float64
        @test occursin("parameter of a type", refusal(() -> gradient(mode, in_type, 2.0)))
        @test occursin("in a string", refusal(() -> gradient(mode, x -> weight(Weighted(x)), 2.0)))
    end
end

const FACTORS = Any[2]

@testset "the parser, reflection and evaluation" begin
    check_unbatched(x -> (x[1] * Meta.parse("2.5") * FACTORS[1])::Float64, [1.0])
    check_unbatched(x -> (scaled = v -> x[1] * v; scaled(x[2]) * first(methods(scaled)).nargs), [1.5, 0.4])
    check_unbatched(x -> x[1] * include_string(@__MODULE__, "1.5 + 1")::Float64, [1.0])
    check_unbatched(x -> (x[1] * include_string(@__MODULE__, "1.5 + 1"))::Float64, [1.0])
    for mode in (Forward, Reverse)
        evaluated = x -> eval(:(2 * $x))::Float64
        @test occursin("evaluated at run time", refusal(() -> gradient(mode, evaluated, 2.0)))
    end
end

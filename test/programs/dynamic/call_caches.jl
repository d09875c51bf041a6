# The shortcuts of run-time dispatch: the direct path for floats, and what a site remembers of the types that it has
# met.

using EnzymeRS, Test, Main.Support

const X = wave(3; shift = 1.5)

hidden(x) = Base.inferencebarrier(x)

@testset "arithmetic on boxes that hold floats, and on those that do not" begin
    factors = Any[2.0, 3, 0.5f0, 1 + 2im, [2.0], true, π]
    function products(x)
        total = hidden(0)
        for factor in factors, v in x
            total += sum(real(factor * v * hidden(v))) + (hidden(v) > 1.5 ? sin(hidden(v)) : hidden(v)^2)
        end
        return total::Float64
    end
    check_gradient(products, X; widths = (2,), repeats = 2)
    single(x) = (hidden(x[1]) * x[2] / hidden(2.0))::Float64
    @test gradient(Reverse, single, Float32[3, 4])[1] == [2, 1.5]
end

struct Power{N} end
(::Power{N})(v) where {N} = N * v^2

@testset "more types than a site remembers" begin
    powers = Any[Power{n}() for n in 1:18]
    f(x) = sum(power -> power(x[1])::Float64, powers)
    @test [gradient(Reverse, f, [2.0])[1] for _ in 1:2] == fill([4.0 * sum(1:18)], 2)
end

weight(::Type{Float64}, v) = 2v
weight(::Type{Int}, v) = 3v
weight(::Float64, v) = 5v

@testset "a type and a value of that type at one site" begin
    keys = Any[Float64, 1.0, Int, Float64, 1.0]
    @test gradient(Reverse, x -> sum(key -> weight(key, x)::Float64, keys), 1.0) == (17.0,)
end

const SCALE = Ref(0.0)
scale(i::Int) = 2.0 * i
scaled(x) = (SCALE[] = x; (hidden(scale)(1) * x)::Float64)

@testset "a call without floats, whose method comes to read an active global" begin
    @test gradient(Reverse, scaled, 3.0) == (2.0,)
    @eval scale(i::Int) = SCALE[] * i
    @test invokelatest(gradient, Reverse, scaled, 3.0) == (6.0,)
end

mutable struct Point
    x::Float64
    y::Float32
    parts::Tuple{Float64, Int}
end

@testset "fields, indices and loops of unknown types" begin
    function f(x)
        point, total = hidden(Point(x[1], 2, (x[2], 2))), 0.0
        for name in (:x, :y, :x), i in 1:hidden(2), v in hidden((x[3], 1))
            point.x *= getproperty(point, name) / 2 + getfield(point.parts, hidden(i)) / 4
            total += (x[i] * v * getfield(point, hidden(:x)))::Float64
            point.x = sin(point.x)
        end
        return total
    end
    check_unbatched(f, X)
end

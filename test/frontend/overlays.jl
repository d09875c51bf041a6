# Overlays give the values of the functions that they stand for.
# Bounds checks: forced

module Overlays

using Random
using Test
using EnzymeRS: ignore_derivatives
using EnzymeRS.Overlays: copy_elements!, overlay

const SPECIAL = [0.0, -0.0, 1.0, -2.5, 5.0e-324, 1.0e300, Inf, -Inf, NaN]

@testset "scalars of type $T" for T in (Float16, Float32, Float64)
    values = T.(SPECIAL)
    for f in (isless, flipsign)
        @test all(isequal(overlay(f, a, b), f(a, b)) for a in values, b in values)
    end
    @test all(isequal(overlay(frexp, a), frexp(a)) for a in values)
    @test overlay(sincos, T(0.7)) === sincos(T(0.7))
    @test overlay(sincospi, T(0.7)) === sincospi(T(0.7))
    @test overlay(Base.Math._hypot, T.((1, -2, 3))) === hypot(T(1), T(-2), T(3))
    @test overlay(ignore_derivatives, (a = T(2), b = (1, T(3)im))) === (a = T(2), b = (1, T(3)im))
end

@testset "ranges of type $T" for T in (Float16, Float32, Float64)
    a, b = T(0.1), T(2.3)
    @test overlay(:, a, a, b) === a:a:b
    for f in (Base.range_start_stop_length, Base.range_start_step_length, Base.range_step_stop_length)
        @test overlay(f, a, b, 7) === f(a, b, 7)
    end
end

@testset "sorting" begin
    values = [SPECIAL; randn(Xoshiro(1), 100)]
    for ordering in (Base.Forward, Base.Reverse, Base.Order.By(abs))
        sorted = copy(values)
        overlay(Base.Sort._sort!, sorted, Base.Sort.DEFAULT_STABLE, ordering, (;))
        @test isequal(sorted, sort(values; order = ordering))
    end
    sorted = copy(values)
    algorithm = Base.Sort.IEEEFloatOptimization(InsertionSort)
    overlay(Base.Sort._sort!, sorted, algorithm, Base.Forward, (; lo = 2, hi = 50))
    @test isequal(sorted, [values[1]; sort(values[2:50]); values[51:end]])
end

@testset "random arrays" begin
    @test overlay(randn!, Xoshiro(1), ones(40)) == randn(Xoshiro(1), 40)
end

@testset "overlapping copies of $T" for T in (Any, Union{Int, Float64}, Tuple{Float64, String})
    element(i) = T <: Tuple ? (i / 2, "$i") : isodd(i) ? i : i / 2
    for (to, from) in ((1, 3), (3, 1))
        memory = Memory{T}(map(element, 1:6))
        expected = copyto!(copy(memory), to, copy(memory), from, 4)
        position(i) = memoryref(memory, i).ptr_or_offset
        copy_elements!(memory, position(to), memory, position(from), 4)
        @test all(memory .=== expected)
    end
end

end

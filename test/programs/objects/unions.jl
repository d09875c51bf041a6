# Small unions in variables, results, fields and arrays.

using EnzymeRS, Test, Main.Support

@noinline narrow_if_small(a) = a < 0 ? Float32(a) : a^2
mixed_results(x) = sum(a -> Float64(sin(narrow_if_small(a))), x)
@testset "mixed_results" check_gradient(mixed_results, wave(5); rtol = 1.0e-3)

# The accumulator starts in single precision, and widens on the way.
function widening_sum(x)
    s = 0.0f0
    for a in x
        s = a > 0.5 ? s + a^2 : s * Float32(a) + 1
    end
    return Float64(s)
end
@testset "widening_sum" check_gradient(widening_sum, -wave(6); rtol = 1.0e-3)

function single_zero_start(x)
    s = 0.0f0
    for a in x
        s += a^3
    end
    return 1.0 * s
end
@testset "single_zero_start" check_unbatched(single_zero_start, wave(6))

@noinline root(a) = a < 0 ? sqrt(complex(a, 0.1)) : a > 0.9 ? 1 : sqrt(a)
real_or_complex(x) = sum(a -> Float64(abs2(root(a) + 1)), x)
@testset "real_or_complex" check_unbatched(real_or_complex, wave(7))

@noinline bracket(a) = a < 0 ? nothing : a < 0.8 ? (1, a^2) : (sin(a), 2)
function optional_tuples(x)
    s = 0.0
    for a in x
        found = bracket(a)
        found === nothing || (s += found[1] * found[2])
    end
    return s
end
@testset "optional_tuples" check_unbatched(optional_tuples, wave(9))

mutable struct Best
    value::Union{Nothing, Float64}
    count::Union{Int, Float64}
end
@noinline function offer!(best::Best, a)
    best.value = best.value === nothing ? a : best.value * a
    best.count = a > 0 ? best.count + a : 1
    return nothing
end
function union_fields(x)
    best = Best(nothing, 0)
    foreach(a -> offer!(best, a), x)
    return something(best.value) + Float64(best.count)^2
end
@testset "union_fields" check_gradient(union_fields, wave(5))

struct Reading
    level::Union{Missing, Float64}
    weight::Float64
end
function readings(x)
    all = [Reading(a > 0 ? a^2 : missing, a) for a in x]
    return sum(r -> coalesce(r.level, 1.0) * r.weight, copy(all))
end
@testset "readings" check_unbatched(readings, wave(6))

function with_gaps(x)
    v = Vector{Union{Missing, Float64}}(missing, length(x))
    for i in 1:2:length(x)
        v[i] = x[i] * x[end]
    end
    push!(v, x[2], missing)
    w = copy(v)
    w[1] = missing
    return sum(abs2, skipmissing(w)) + sum(skipmissing(reverse!(v)))
end
@testset "with_gaps" check_gradient(with_gaps, wave(6))

function integers_and_floats(x)
    v = Union{Int, Float64}[a > 0 ? a : 2 for a in x]
    v[1], v[2] = v[2], v[1]
    s = 1.0
    for a in v
        s = s * a + 1
    end
    return s
end
@testset "integers_and_floats" check_gradient(integers_and_floats, wave(6))

function two_widths_in_an_array(x)
    v = Union{Float32, Float64}[a > 0 ? a : Float32(a) for a in x]
    v[1], v[2] = v[2], v[1]
    s = 1.0
    for a in v
        s = s * a + 1
    end
    return s
end
@testset "two_widths_in_an_array" check_gradient(two_widths_in_an_array, wave(6); rtol = 1.0e-3, widths = (2,))

mutable struct Reading
    value::Union{Nothing, Float64, ComplexF32}
end

@noinline reading(x, i) = isodd(i) ? x[i]^2 : ComplexF32(x[i], x[1])
@noinline magnitude(r::Reading) = r.value === nothing ? 1.0 : Float64(abs2(r.value))

function two_widths_in_a_field(x)
    r, values = Reading(nothing), fieldtype(Reading, :value)[]
    total = magnitude(r)
    for i in eachindex(x)
        r.value = reading(x, i)
        push!(values, r.value)
        total += magnitude(r) * x[2]
    end
    return total * sum(v -> magnitude(Reading(v)), copy(values))
end
@testset "two_widths_in_a_field" check_unbatched(two_widths_in_a_field, wave(4); rtol = 1.0e-3)

struct Fixed
    value::Union{Float32, Float64}
end

@testset "two widths in an immutable struct are refused" begin
    @test occursin("different widths", refusal(() -> gradient(Reverse, p -> 2.0p.value, Fixed(1.0))))
end

@noinline scalar_or_vector(x, i) = isodd(i) ? x[i]^2 : x[1:i]
boxed_or_not(x) = sum(i -> sum(scalar_or_vector(x, i))^2, eachindex(x))
@testset "boxed_or_not" check_unbatched(boxed_or_not, wave(4))

@testset "a float beside a constant integer, or beside an array in one box" begin
    value(u) = u isa Float64 ? u : u isa Int ? u / 9 : u[1] * u[2]
    beside_integer(x) = x[2] * value(x[1] > 0 ? x[3] : 1)
    beside_array(x) = x[3] * value(Ref{Union{Float64, Vector{Float64}}}(x[1] > 0 ? x[2] : x)[])
    for f in (beside_integer, beside_array), first in (0.5, -0.5)
        check_unbatched(f, [first, 2.0, 3.0])
    end
end

@testset "a float beside a type, or beside an array without floats" begin
    check_unbatched([0.3, 0.8]) do x
        table = Dict{Symbol, Any}(:a => x[1], :T => Float64, :n => 3)
        return table[:a]^2 * x[2]
    end
    check_unbatched(x -> sum(p -> sum(last(p)), (1 => x[1]^2, 2 => [1, 2], 3 => 4)), [0.3])
end

@testset "an integer beside an array in a tuple" begin
    check_unbatched(x -> sum(abs2, [x * x' x; 0 0 1]), wave(2))
    check_unbatched(
        x -> (
            total = 0.0;
            for part in (x, 2, x')
                total += sum(abs2, part)
            end;
            total
        ),
        wave(3),
    )
end

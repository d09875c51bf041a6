# Calls, fields and variables that are resolved at run time, and effects among active code.

using EnzymeRS, Test, Main.Support, Random, Logging

const X = [0.7, -1.3, 2.1]
hide(x) = Base.inferencebarrier(x)

scaled(x::Real; by = 2.0, shift = 0.0) = by * x^2 + shift
scaled(x::Float64; by = 3.0, shift = 0.0) = by * sin(x) + shift

function keyword_calls(x)
    options = Dict{Symbol, Any}(:by => x[2], :shift => x[3])
    a = invoke(scaled, Tuple{Real}, x[1]; by = x[2])
    return a * invokelatest(scaled, x[2]; shift = x[1]) + hide(scaled)(x[3]; options...)
end
@testset "keyword calls" check_gradient(keyword_calls, X)

splats(x) = +((v^2 for v in x)...) * max(x...) + sum(tuple(repeat(x, 12)...))
@testset "splats" check_gradient(splats, X)

function named_tuples(x)
    a = NamedTuple{hide((:p, :q))}((x[1], 2x))
    b = merge(a, hide((r = x[2] * x[3],)))
    mixed = (x[1], 2, x, Float32(1))
    return b.p * b.q[2] * b.r + sum(i -> sum(mixed[i])::Real, 1:3)
end
@testset "named tuples" check_gradient(named_tuples, X)

mutable struct Record
    plain::Float64
    boxed::Any
    either::Union{Nothing, Int, Float64}
    list::Vector{Float64}
end

function fields_by_name(x)
    r = Record(x[1], x[2], nothing, 2x)
    for name in hide((:plain, :boxed))
        setfield!(r, name, getfield(r, name) * x[3])
    end
    setfield!(hide(r), hide(3), x[1] * x[2])
    s = sum(i -> sum(getfield(r, i)), 1:4)
    r.either = 2
    return s * r.either
end
@testset "fields by name" check_gradient(fields_by_name, X)

function field_updates(x)
    r = Record(x[1], x[2], nothing, 2x)
    old, new = modifyfield!(r, :plain, *, x[2])
    modifyfield!(hide(r), :boxed, +, new)
    replacefield!(r, :plain, new, old * x[3])
    replacefield!(hide(r), :either, nothing, x[3]^2)
    return swapfield!(r, :boxed, x[1]) * r.plain * r.boxed * r.either
end
@testset "field updates" check_gradient(field_updates, X)

function changing_members(x)
    v = Union{Missing, Int, Float64}[x[1], missing, 3]
    v[2], v[1] = v[1] * x[2], 4
    push!(v, x[3], missing)
    w = vcat(v, reverse(v))
    insert!(w, 2, x[1]^2)
    deleteat!(w, 1)
    return prod(skipmissing(copy(w)))
end
@testset "changing members" check_gradient(changing_members, X)

total::Float64 = 0.0
history = Float64[]
const WORKSPACE = zeros(3)

function through_globals(x)
    global total = 0.0
    empty!(history)
    WORKSPACE .= x.^2
    for v in x
        total += v * WORKSPACE[2]
        push!(history, total)
    end
    return total * sum(history)
end
@testset "globals" check_gradient(through_globals, X)

function with_scratch()
    scratch = Float64[]
    alias = Ref(scratch)
    return function (x)
        resize!(scratch, 0)
        sizehint!(scratch, 0)
        append!(scratch, x, x.^2)
        pushfirst!(alias[], x[1] * x[2])
        return sum(abs2, alias[]) * scratch[1]
    end
end
@testset "resized scratch" check_gradient(with_scratch(), X)

struct Dual{T <: Real} <: Real
    value::T
    slope::T
end
Base.:+(a::Dual, b::Dual) = Dual(a.value + b.value, a.slope + b.slope)
Base.:*(a::Dual, b::Dual) = Dual(a.value * b.value, a.slope * b.value + a.value * b.slope)
Base.sin(a::Dual) = Dual(sin(a.value), cos(a.value) * a.slope)
Base.convert(::Type{Dual{T}}, a::Float64) where {T} = Dual{T}(a, 0)
Base.promote_rule(::Type{Dual{T}}, ::Type{Float64}) where {T} = Dual{T}

function slopes(x)
    duals = Dual.(x, reverse(x))
    return sum(sin.(duals) .* duals .+ x).slope * (hide(duals[1]) * x[2]).slope
end
@testset "dual numbers" check_gradient(slopes, X)

struct Noise <: AbstractRNG
    level::Float64
end
mutable struct Meter <: IO
    reading::Float64
end
const TWISTER, METER, NOISE = MersenneTwister(1), Meter(0.0), Noise(0.3)

function random_numbers(x)
    Random.seed!(TWISTER, 1)
    rng = hide(Xoshiro(2))
    a = rand(TWISTER) * x[1] + randn(TWISTER) * x[2] + sum(rand(TWISTER, 3) .* x)
    return hide(a) * sum(randn(rng, 3) .* x) * rand(rng, x) * shuffle(rng, x)[1]
end
@testset "random numbers" check_gradient(random_numbers, X)

function fields_of_streams(x)
    METER.reading = x[1] * hide(NOISE).level
    METER.reading *= hide(x[2])
    return METER.reading * x[3]
end
@testset "fields of streams" check_gradient(fields_of_streams, X)

function task_storage(x)
    task_local_storage(:weights, x.^2)
    task_local_storage(:scale, x[1] * x[2]) do
        return sum(task_local_storage(:weights)) * task_local_storage(:scale)
    end
end
@testset "task-local storage" check_gradient(task_storage, X)

const RATE = Base.ScopedValues.ScopedValue(1.5)
@noinline rated(v) = RATE[] * v
scoped(x) = Base.ScopedValues.with(() -> rated(x[2]), RATE => x[1]^2) * rated(x[3])
@testset "scoped values" check_gradient(scoped, X)

function weakly_held(x)
    y = x.^2
    return GC.@preserve y sum(WeakRef(y).value::Vector{Float64}) * x[1]
end
@testset "weak references" check_gradient(weakly_held, X)

function through_bytes(x)
    io = IOBuffer()
    write(io, x[1])
    return read(seekstart(io), Float64) * x[2]
end
opaque(x) = hide(Base.Experimental.@opaque v -> v * x[1])(x[2])

@testset "what cannot be followed is refused" begin
    for mode in (Forward, Reverse)
        @test occursin("IOBuffer", refusal(() -> gradient(mode, through_bytes, X)))
        @test occursin("opaque", lowercase(refusal(() -> gradient(mode, opaque, X))))
    end
end

function talkative(x)
    a = @time x[1] * x[2]
    seconds = @elapsed b = sin(a)
    @show b
    @info "halfway" a b x
    c = (@timed b * x[3]).value
    return seconds >= 0 ? c : 0.0
end

@testset "effects happen once" begin
    logger = Test.TestLogger()
    mktemp() do path, io
        derivative = redirect_stdout(io) do
            with_logger(() -> gradient(Reverse, talkative, X)[1], logger)
        end
        close(io)
        slope = cos(X[1] * X[2]) * X[3]
        @test derivative ≈ [slope * X[2], slope * X[1], sin(X[1] * X[2])]
        @test length(readlines(path)) == 2
        @test length(logger.logs) == 1
    end
end

struct Model
    scale::Real
    parts::Vector{Any}
end
energy(m::Model) = m.scale * m.parts[1] * sum(m.parts[2]) * m.parts[3].a

@testset "abstract fields of an argument" begin
    model = Ref(Model(2.0, Any[3.0, [1.0, 4.0], (a = 0.5, b = "text")]))
    shadow = make_zero(model)
    for calls in 1:2
        autodiff(Reverse, m -> energy(m[]), Active, Duplicated(model, shadow))
        @test shadow[].scale == 7.5calls
        @test shadow[].parts == Any[5.0calls, [3.0, 3.0]calls, (a = 30.0calls, b = "text")]
    end
end

@testset "`donotdelete` of a value without a type" begin
    @test gradient(Reverse, x -> (Base.donotdelete(Base.inferencebarrier(x)); x^2), 3.0) == (6.0,)
end

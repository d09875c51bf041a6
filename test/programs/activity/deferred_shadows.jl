# Constants beside run-time dispatch: data sets whose shadows are filled in as they are read, and calls of C.

using EnzymeRS, Test, Main.Support
using EnzymeRS.EnzymeRules: EnzymeRules

const X = wave(2; shift = 1.5)

hidden(x) = Base.inferencebarrier(x)

struct Settings
    data::Any
end

struct Labelled
    features::Vector{Float64}
    weight::Float64
    label::Int
end

features(row::Vector) = row
features(row::Labelled) = row.features * row.weight

misfit(x, settings::Settings) = sum(i -> sum(abs2, features(settings.data[i]) .* x), 1:3)::Float64

rows(n::Int) = [wave(2; shift = i / 10) for i in 1:n]
labelled(n::Int) = [Labelled(row, 1 / i, i) for (i, row) in enumerate(rows(n))]

@testset "a few elements of a large $(typeof(data))" for data in (
        rows(20_000),
        Dict(enumerate(rows(20_000))),
        labelled(20_000),
    )
    settings = Settings(data)
    f = x -> misfit(x, settings)
    @test gradient(Reverse, f, X)[1] ≈ finite_gradient(f, X)
    @test allocations(gradient, Reverse, f, X) < 30_000
end

@testset "elements that are written, replaced and moved keep their derivatives" begin
    data = rows(40)
    holder = Ref{Any}(data)
    function f(x)
        kept, own = data[7], holder[]::Vector{Vector{Float64}}
        own[5] .= x.^2
        own[6] = x .* own[5]
        copied = own[4:30]
        return copied[2][1] * copied[3][2] + kept[1] * x[1] + hidden(getindex)(copied[9], 1)::Float64 * x[2]
    end
    check_gradient(f, X; widths = (2,), split = false, repeats = 2)
end

@testset "an argument that is also an element of a large constant" begin
    data = rows(300)
    x = data[9]
    read(x, settings) = sum(x .* settings.data[9])::Float64
    write(x, settings) = (settings.data[9][1] = x[2]^2; x[1])
    in_place(x, settings) = (x[1] *= settings.data[8][1]; x[1])
    slope(f) = (dx = zero(x); autodiff(Reverse, f, Active, Duplicated(x, dx), Const(Settings(data))); dx)
    @test slope(read) == x
    @test_throws "shares memory" slope(write)
    @test slope(in_place) == [data[8][1], 0]
end

first_weights(data::Vector{Labelled}) = sum(row -> row.features[1] * row.weight, data)

function EnzymeRules.forward(
    ::EnzymeRules.FwdConfig,
    ::Const{typeof(first_weights)},
    ::Type{<:Duplicated},
    data::Duplicated,
)
    @assert all(row.label == shadow.label for (row, shadow) in zip(data.val, data.dval))
    slope = sum(d.features[1] * row.weight + row.features[1] * d.weight for (row, d) in zip(data.val, data.dval))
    return Duplicated(first_weights(data.val), slope)
end

@testset "a rule and the user get whole shadows" begin
    data = labelled(40)
    holder = Ref{Any}(data)
    function with_rule(x)
        hidden(setindex!)(data[2].features, x, 1)
        hidden(setindex!)(data, Labelled([1.0], 3x, 3), 3)
        return first_weights(data)
    end
    @test autodiff(Forward, with_rule, Duplicated(2.0, 1.0)) == (3.5,)
    (shadow,) = autodiff(Forward, x -> (holder[][2].features[1] = x; holder[]), Duplicated(2.0, 1.0))
    @test [(row.features[1], row.label) for row in shadow] == [(i == 2, i) for i in 1:40]
end

bessel(v::Float64) = @ccall j0(v::Float64)::Float64
is_zeroed(v::Vector{Float64}) = 0 == @ccall atoi(v::Ptr{Float64})::Cint

const TABLE = [0.0, 0.3]

mutable struct Both
    active::Float64
    literal::Float64
end

@noinline scaled(both::Both) = both.active * bessel(both.literal)

@testset "C is given constants beside active data" begin
    f(x) = hidden(sum)(x)::Float64 * bessel(TABLE[2]) * is_zeroed(TABLE) + scaled(Both(x[1], 2.0))
    check_gradient(f, X; widths = (), repeats = 2)
    # C may have kept the address.
    afterwards(x) = (buffer = zeros(1); answer = hidden(is_zeroed)(buffer)::Bool; buffer[1] = x[1]; 1.0 * answer)
    for g in (x -> 1.0 * hidden(is_zeroed)(x)::Bool, afterwards), mode in (Forward, Reverse)
        @test_throws "received active data" gradient(mode, g, X)
    end
end

# A shadow that a user holds has tables of its own, and the keys of its value.
# Bounds checks: forced

using EnzymeRS, Test, SparseArrays
using Main.Support

@testset "no table is shared" begin
    parameters = Dict(:a => 1.0, :b => 2.0)
    delete!(gradient(Reverse, p -> p[:a] * p[:b], parameters)[1], :a)
    make_zero((; parameters)).parameters[:c] = 5.0
    @test parameters == Dict(:a => 1.0, :b => 2.0)

    A = sparse([1.0 2.0; 0.0 3.0])
    dropzeros!(gradient(Reverse, A -> A[1, 2], A)[1])
    @test A == [1.0 2.0; 0.0 3.0]

    dy, y = autodiff(ForwardWithPrimal, x -> Dict(:a => x, :b => 2x), Duplicated(1.0, 1.0))
    @test delete!(dy, :a) == Dict(:b => 2.0)
    @test y == Dict(:a => 1.0, :b => 2.0)
end

extend!(p) = (foreach(i -> p[i] = i * p[0], 1:40); p[40]^2)

@testset "a function that adds keys" begin
    p, dp = Dict(0 => 2.0), Dict(0 => 1.0)
    autodiff(Forward, extend!, Duplicated(p, dp))
    @test dp == Dict(i => max(1.0, i) for i in 0:40)
    @test length(delete!(dp, 7)) + 1 == length(p) && p[7] == 14.0
    @test gradient(Reverse, extend!, Dict(0 => 2.0)) == (Dict(0 => 6400.0),)
end

@testset "keys that are floats" begin
    table, moment = Dict(0.5 => 2.0, 1.5 => 3.0), t -> sum(key * value for (key, value) in t)
    @test gradient(Reverse, t -> t[0.5] * t[1.5], table) == (Dict(0.5 => 3.0, 1.5 => 2.0),)
    shadow = make_zero(table)
    @test shadow == Dict(0.5 => 0.0, 1.5 => 0.0)
    shadow[1.5] = 1.0
    @test autodiff(Forward, moment, Duplicated(table, shadow)) == (1.5,)
    @test gradient!(Reverse, shadow, moment, table) == (Dict(0.5 => 0.5, 1.5 => 1.5),)
end

struct Untyped
    value
end

@testset "shadows that cannot hold a derivative" begin
    boxed = Duplicated(Untyped(3.0), Untyped(0.0))
    @test occursin("immutable type", refusal(() -> autodiff(Reverse, u -> u.value^2, Active, boxed)))
    big_tangent = Duplicated(big(1.5), big(1.0))
    @test occursin("`BigFloat`", refusal(() -> autodiff(Forward, p -> Float64(p * p), big_tangent)))
end

mutable struct Stepper
    u::Vector{Float64}
    p::Vector{Float64}
    saved::Vector{Vector{Float64}}
end

@noinline advance!(s::Stepper) = (s.u .*= s.p.^2; push!(s.saved, s.u); s.saved[end] .+= 0; s.u)

@testset "a closure that holds the argument" begin
    problem = (u0 = [2.0, 2.0], p = [1.0, 2.0])
    loss = p -> sum(advance!(Stepper(copy(problem.u0), p, [p])))
    @test gradient(Reverse, loss, problem.p) == ([4.0, 8.0],)
    @test occursin("shares memory", refusal(() -> gradient(Reverse, p -> sum(problem.p .*= p), problem.p)))
end

const PRIOR = [1.0, 2.0]
untyped_prior = PRIOR

@testset "a global that is the argument" begin
    @test gradient(Reverse, p -> sum(p .* PRIOR), PRIOR) == ([1.0, 2.0],)
    for f in (p -> (PRIOR .*= 2; sum(abs2, p)), p -> (append!(PRIOR, ones(500)); sum(p)))
        @test occursin("shares memory", refusal(() -> gradient(Reverse, f, PRIOR)))
        @test PRIOR == [1.0, 2.0]
    end
    for f in (p -> (p[1] = 5; PRIOR[1]), p -> (p[1] = 5; untyped_prior[1]::Float64))
        @test occursin("shares memory", refusal(() -> gradient(Reverse, f, PRIOR)))
    end
end

@noinline set_first!(list, value) = (list[1] = value; nothing)

@testset "shared memory that is overwritten and restored" begin
    x = [1.0, 2.0]
    borrowing(p) = (old = p[1]; p[1] = p[2]^2; seen = x[1]; p[1] = old; seen)
    @test occursin("shares memory", refusal(() -> gradient(Forward, borrowing, x)))
    programs = (
        p -> (set_first!(x, 5.0); seen = p[1]^2; set_first!(x, 1.0); seen),
        p -> Base.inferencebarrier(borrowing)(p)::Float64,
    )
    for f in programs
        @test occursin("shares memory", refusal(() -> gradient(Reverse, f, x)))
    end
    # A store that changes nothing is harmless.
    @test gradient(Reverse, p -> (x .= p; sum(abs2, x)), x) == ([2, 4],)
end

# A seeded choice of the standard libraries' functions. `test/support/sweep/campaign.jl` runs them all.

using EnzymeRS, Random, Test

include("../support/sweep/Sweep.jl")
using .Sweep

const SUBJECTS = swept_functions()

@testset "reflection finds the functions, and none with outside effects" begin
    names = [subject.name for subject in SUBJECTS]
    @test ["cumsum", "det", "median", "sparse", "shuffle"] ⊆ names
    @test isdisjoint(["exit", "rm", "run", "sleep", "unsafe_store!"], names)
    @test isempty(Sweep.callable_methods(Sweep.Subject("mkdir", mkdir)))
end

@testset "$(subject.name)" for subject in first(shuffle(Xoshiro(1), SUBJECTS), 24)
    for call in first(calls_of(subject), 2)
        outcome, _, detail = judge(call)
        is_known = outcome === :refused && is_listed(subject.name)
        @test outcome in (:right, :unfit) || is_known || error(call.name, ": ", detail)
    end
end

# It has the slope of `sin` everywhere but close to one.
stalled(x::Float64) = abs(x - 1) > 1.0e-9 ? sin(x) : EnzymeRS.ignore_derivatives(sin(x))

@testset "a derivative that is wrong at one point is found, and a kink is passed over" begin
    scalar_call(f) = Sweep.Call(Sweep.Subject("f", f), [Sweep.SCALAR], false)
    outcome, _, detail = judge(scalar_call(stalled))
    @test outcome === :wrong && occursin("at (1.0)", detail)
    @test judge(scalar_call(abs)) == (:right, length(Sweep.SCALARS) - 1, "")
end

# Random updates in place, at lengths that vectorise. `test/support/fuzz/campaign.jl --updates` runs any number.

using EnzymeRS, Test

include("../support/fuzz/Fuzz.jl")
using .Fuzz

@testset "seed $seed" for seed in 1:100
    @test judge(Fuzz.updates_case(seed)...) === :agreed
end

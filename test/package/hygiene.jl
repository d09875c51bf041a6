# The package as a whole is well formed.

using EnzymeRS, Test

@testset "no ambiguous methods" begin
    @test isempty(detect_ambiguities(EnzymeRS; recursive = true))
end

@testset "no unbound type parameters" begin
    @test isempty(detect_unbound_args(EnzymeRS; recursive = true))
end

@testset "public names are defined and documented" begin
    @test isempty(filter(name -> !isdefined(EnzymeRS, name), names(EnzymeRS)))
    @test isempty(Docs.undocumented_names(EnzymeRS))
end

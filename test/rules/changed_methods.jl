# Rules take effect as the method tables say now, whatever Julia has cached.
# Bounds checks: forced

using EnzymeRS, Test
using EnzymeRS.EnzymeRules: @easy_rule

halted(v) = 1.0 * v
EnzymeRules.inactive(::typeof(halted), _) = nothing
steep(v) = 1.0 * v
@easy_rule(steep(v), (10.0,))

slopes(f) = (gradient(Forward, f, 3.0)..., gradient(Reverse, f, 3.0)...)
with_halted(v) = v * halted(v)
with_steep(v) = 2steep(v)

@test slopes(with_halted) == (3.0, 3.0)
@test slopes(with_steep) == (20.0, 20.0)
Base.delete_method(which(EnzymeRules.inactive, (typeof(halted), Float64)))
@test slopes(with_halted) == (6.0, 6.0)
Base.delete_method(only(methods(EnzymeRules.forward, (Any, Const{typeof(steep)}, Any, Any))))
@test slopes(with_steep) == (2.0, 20.0)

const STRIPPED = """
module Stripped
snap(v) = round(v)
@noinline total(v) = 2snap(v) + v
wrapper(v) = 3snap(v)
precompile(total, (Float64,))
precompile(wrapper, (Float64,))
end
"""

# The package's image is written without debug information, after `snap` was inlined.
mktempdir() do folder
    write(joinpath(folder, "Stripped.jl"), STRIPPED)
    pushfirst!(LOAD_PATH, folder)
    pushfirst!(DEPOT_PATH, joinpath(folder, "depot"))
    try
        Base.compilecache(Base.PkgId("Stripped"); flags = `--strip-metadata`)
        @eval import Stripped
    finally
        popfirst!(LOAD_PATH)
        popfirst!(DEPOT_PATH)
    end
end

@easy_rule(Stripped.snap(v), (1.0,))

@testset "a rule that is inlined in a stripped image" begin
    @test only(methods(Stripped.total)).line == 0
    @test slopes(Stripped.total) == (3.0, 3.0)
    @test slopes(v -> Stripped.wrapper(v) + v) == (4.0, 4.0)
end

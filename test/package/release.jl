# What a release has to keep in step.

using Test
import TOML

const ROOT = dirname(dirname(@__DIR__))
const RECIPE = read(joinpath(ROOT, "build_tarballs.jl"), String)

"The value that the recipe gives a variable, which must be a literal."
function recipe_value(name::Symbol)
    statements = Meta.parseall(RECIPE).args
    @test !any(statement -> Meta.isexpr(statement, (:error, :incomplete)), statements)
    assigns(statement) = Meta.isexpr(statement, :(=)) && statement.args[1] === name
    return eval(only(filter(assigns, statements)).args[2])
end

@testset "one version" begin
    project = TOML.parsefile(joinpath(ROOT, "Project.toml"))
    version = project["version"]
    @test TOML.parsefile(joinpath(ROOT, "Cargo.toml"))["workspace"]["package"]["version"] == version
    @test project["compat"]["EnzymeRS_jll"] == "=$version"
    @test recipe_value(:version) == VersionNumber(version)
end

@testset "the recipe is for this Julia and its LLVM" begin
    @test Base.thisminor(VERSION) in recipe_value(:julia_versions)
    @test recipe_value(:llvm_version).major == Base.libllvm_version.major
end

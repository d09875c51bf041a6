# `Pkg.add(url = ...)` in an empty depot, where cargo builds the library.

using EnzymeRS, Test
using Pkg.GitTools: tree_hash

include("../support/installation.jl")

"""
Leaves the compiled dependencies of the checkout's build in `target`, as an interrupted build would have.
That saves time and nothing else: cargo decides whether they serve, and builds the crates of EnzymeRS afresh.
"""
function lend_dependencies(target::String)
    release = dirname(EnzymeRS.Native.library_path())
    isdir(joinpath(release, ".fingerprint")) || return
    run(pipeline(
        `tar -c --format=posix --exclude='*enzymers*' -f - -C $release .fingerprint build deps`,
        `tar -x -f - -C $(mkpath(joinpath(target, "release")))`,
    ))
    return nothing
end

"Saves a minute through a configuration that cargo finds above the package. from_jll.jl optimises the core."
function skip_optimising_core(depot::String)
    configuration = joinpath(mkdir(joinpath(depot, ".cargo")), "config.toml")
    return write(configuration, "[profile.release.package.enzymers-core]\nopt-level = 0\n")
end

@testset "installing" begin
    installation, repository = Installation(), snapshot_repository()
    space(kind) = EnzymeRS.Native.scratch_path("$kind-$(EnzymeRS.Native.build_key(repository))", installation.depot)
    lend_dependencies(space("build"))
    skip_optimising_core(installation.depot)

    output = run_julia(installation, "using Pkg; Pkg.add(url = $(repr("file://" * repository)))")
    @test occursin("EnzymeRS is building its library", output)
    @test occursin("Compiling enzymers-core", output)
    @test !ispath(space("build"))
    installed = only(readdir(joinpath(installation.depot, "packages", "EnzymeRS"); join = true))
    @test bytes2hex(tree_hash(installed)) == readchomp(`git -C $repository rev-parse 'HEAD^{tree}'`)

    # Neither a collection nor the loss of cargo costs the library.
    run_julia(installation, "using Dates, Pkg; Pkg.gc(collect_delay = Second(0))")
    output = run_julia(installation, FIRST_GRADIENT, "PATH" => mktempdir())
    test_first_gradient(output, space("library"))
    @test !occursin("Precompiling", output)
end

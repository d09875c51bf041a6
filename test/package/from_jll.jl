# scripts/package, and its JLL in an empty depot on a machine without cargo.

using SHA, Test
import TOML, Tar

include("../support/installation.jl")

const DIRECTORY = joinpath(mktempdir(), "built here")
const JLL = joinpath(DIRECTORY, "EnzymeRS_jll")
const NO_CARGO = "PATH" => mktempdir()

output_of(`$(joinpath(CHECKOUT, "scripts", "package")) $DIRECTORY`)
const ARTIFACT = only(TOML.parsefile(joinpath(JLL, "Artifacts.toml"))["EnzymeRS"])

@testset "the tarball" begin
    tarball = only(filter(endswith(".tar.gz"), readdir(DIRECTORY; join = true)))
    @test occursin(r"/EnzymeRS\.v[\d.]+\.[\w-]+-julia_version\+1\.12\.0\.tar\.gz$", tarball)
    @test only(ARTIFACT["download"])["sha256"] == bytes2hex(open(sha256, tarball))
    @test ARTIFACT["git-tree-sha1"] == Tar.tree_hash(`gzip -dc $tarball`)

    prefix = Tar.extract(`gzip -dc $tarball`, mktempdir())
    licence = joinpath(prefix, "share", "licenses", "EnzymeRS", "LICENSE")
    @test read(licence) == read(joinpath(CHECKOUT, "LICENSE"))
    library = only(readdir(joinpath(prefix, "lib"); join = true))
    bytes = read(library, String)
    for path in (CHECKOUT * '/', homedir() * '/', dirname(Sys.BINDIR), "registry/src")
        found = occursin(path, bytes)
        @test (path, found) == (path, false)
    end
    Sys.islinux() && @test !occursin(r"RPATH|RUNPATH", output_of(`readelf --dynamic $library`))
end

"A package that takes a gradient as it precompiles."
function dependent_package()
    folder = mktempdir()
    uuid = TOML.parsefile(joinpath(CHECKOUT, "Project.toml"))["uuid"]
    write(
        joinpath(folder, "Project.toml"),
        """
        name = "Dependent"
        uuid = "0b7f6a52-3c1d-4e88-9a40-5f2d7c6e1b93"
        [deps]
        EnzymeRS = "$uuid"
        """,
    )
    write(
        joinpath(mkdir(joinpath(folder, "src")), "Dependent.jl"),
        """
        module Dependent
        using EnzymeRS
        const SLOPE = gradient(Reverse, x -> x^3, 2.0)[1]
        end
        """,
    )
    return folder
end

@testset "installing" begin
    installation = Installation()
    julia(code::String, variables::Pair...) = run_julia(installation, code, NO_CARGO, variables...)
    print_failure = """
    using EnzymeRS
    try
        gradient(Reverse, sin, 0.0)
    catch failure
        showerror(stdout, failure::EnzymeRSError)
    end
    """

    url = "file://" * snapshot_repository()
    output = julia("using Pkg; Pkg.add(url = $(repr(url)))")
    @test occursin("cannot differentiate yet", output)
    @test occursin("`cargo` is not on PATH\nHint: Install Rust", julia(print_failure))

    # The JLL comes later, and the image that was made without it must not be used.
    julia(
        """
    using Pkg
    Pkg.develop([(; path = $(repr(JLL))), (; path = $(repr(dependent_package())))])
    Pkg.instantiate()
    Pkg.precompile(strict = true)
    """,
    )
    artifact = joinpath(installation.depot, "artifacts", ARTIFACT["git-tree-sha1"])
    output = julia(
        FIRST_GRADIENT *
            """
    using Dependent, EnzymeRS_jll
    println("slope: ", Dependent.SLOPE)
    println("same library: ", libenzymers_julia == EnzymeRS.Native.library_path())
    """,
    )
    test_first_gradient(output, artifact)
    @test occursin("slope: 12.0\nsame library: true\n", output)
    @test !occursin("Precompiling", output)

    override = mv(joinpath(artifact, "lib"), joinpath(mktempdir(), "lib"))
    @test occursin("Hint: Run `Pkg.instantiate()`", julia(print_failure))
    write(joinpath(JLL, "Artifacts.toml"), "[[")
    @test occursin("the search for the EnzymeRS library failed", julia(print_failure))
    library = only(readdir(override; join = true))
    test_first_gradient(julia(FIRST_GRADIENT, "ENZYMERS_LIBRARY" => library), override)
end

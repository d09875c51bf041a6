# Installing and running EnzymeRS as a user would, outside the checkout and without a network.

const CHECKOUT = dirname(dirname(@__DIR__))
const JULIA = joinpath(Sys.BINDIR, Base.julia_exename())

"An empty depot and project. Offline, Pkg wants some registry, so the depot has one without packages."
struct Installation
    depot::String
    project::String
end

function Installation()
    depot = mktempdir()
    write(
        joinpath(mkpath(joinpath(depot, "registries", "Empty")), "Registry.toml"),
        "name = \"Empty\"\nuuid = \"5d3b1c0e-8f4a-4e57-9b62-0c7a41e9d2f3\"\n[packages]\n",
    )
    return Installation(depot, mktempdir())
end

"Runs a command, and gives what it printed on both streams. Throws that if it fails."
function output_of(command::Cmd)
    buffer = IOBuffer()
    succeeded = success(pipeline(command; stdout = buffer, stderr = buffer))
    output = String(take!(buffer))
    succeeded || error("$(command.exec) failed:\n$output")
    return output
end

"Runs `code` in a Julia that knows only `installation`, and gives its output."
function run_julia(installation::Installation, code::String, variables::Pair...)
    is_ours(name) = startswith(name, "JULIA_") || startswith(name, "ENZYMERS_")
    environment = merge(
        Dict(name => value for (name, value) in ENV if !is_ours(name)),
        Dict(
            # The empty entry stands for the images of the standard library.
            "JULIA_DEPOT_PATH" => installation.depot * ':',
            "JULIA_PKG_OFFLINE" => "true",
            "JULIA_PKG_SERVER" => "",
            variables...,
        ),
    )
    command = `$JULIA --startup-file=no --color=no --project=$(installation.project) -e $code`
    return output_of(setenv(command, environment; dir = installation.project))
end

"A new repository of the checkout's files as they are now, whatever the state of its own."
function snapshot_repository()
    repository = mkdir(joinpath(mktempdir(), "EnzymeRS"))
    for name in setdiff(readdir(CHECKOUT), (".git", "target"))
        cp(joinpath(CHECKOUT, name), joinpath(repository, name))
    end
    environment = Dict("PATH" => ENV["PATH"], "HOME" => mktempdir(), "GIT_CONFIG_NOSYSTEM" => "1")
    git = `git -C $repository -c user.name=Test -c user.email=test@example.invalid`
    for command in (`$git init`, `$git add --all`, `$git commit --message=Snapshot`)
        output_of(setenv(command, environment))
    end
    return repository
end

"Prints where the library came from, and checks a gradient and the state of the session."
const FIRST_GRADIENT = """
using EnzymeRS
import Libdl
rosenbrock(x) = (1 - x[1])^2 + 100 * (x[2] - x[1]^2)^2
println("gradient: ", gradient(Reverse, rosenbrock, [1.0, 2.0]))
println("library: ", Libdl.dlpath(EnzymeRS.Native.LIBRARY_HANDLE[]))
println("copies of LLVM: ", count(startswith("libLLVM") ∘ basename, Libdl.dllist()))
println("workload ran: ", !EnzymeRS.Native.IMAGE_AWAITS_LIBRARY[])
"""

"Tests the output of `FIRST_GRADIENT`, where the library should be in `folder`."
function test_first_gradient(output::String, folder::String)
    @test occursin("gradient: ([-400.0, 200.0],)\n", output)
    @test occursin("library: $folder", output)
    @test occursin("copies of LLVM: 1\n", output)
    @test occursin("workload ran: true\n", output)
end

# A gradient that a package takes while it precompiles is stored in its image, until the library changes.

using EnzymeRS, Test

const SOURCE = """
module Stored
using EnzymeRS
const WEIGHTS = [1.0, 2.0]
shape(v) = sin(v)
loss(x) = sum(WEIGHTS .* shape.(x)) + Base.inferencebarrier(prod)(x)::Float64
slope(x) = gradient(Reverse, loss, x)[1]
slope([1.0, 2.0])
end
"""

const SESSION = """
using Stored
x = [0.5, 3.0]
println(Stored.slope(x) ≈ [1, 2] .* cos.(x) .+ reverse(x))
Stored.WEIGHTS[1] = 5
println(Stored.slope(x) ≈ [5, 2] .* cos.(x) .+ reverse(x))
println(stderr, "redefinition")
@eval Stored shape(v) = v^2
println(Stored.slope(x) ≈ [10, 4] .* x .+ reverse(x))
"""

@testset "a stored gradient" begin
    directory = mktempdir()
    mkpath(joinpath(directory, "Stored", "src"))
    write(joinpath(directory, "Stored", "src", "Stored.jl"), SOURCE)
    library = cp(EnzymeRS.Native.library_path(), joinpath(directory, EnzymeRS.Native.LIBRARY_FILE))
    separator = Sys.iswindows() ? ';' : ':'
    function julia(code::String, log::String)
        output, errors = IOBuffer(), IOBuffer()
        command = addenv(
            `$(Base.julia_cmd()) --startup-file=no -e $code`,
            "JULIA_LOAD_PATH" => join([Base.load_path(); directory], separator),
            "JULIA_DEPOT_PATH" => join([joinpath(directory, "depot"); DEPOT_PATH], separator),
            "ENZYMERS_LOG" => log,
            "ENZYMERS_LIBRARY" => library,
        )
        succeeded = success(pipeline(command; stdout = output, stderr = errors))
        log = String(take!(errors))
        succeeded || error(log)
        return String(take!(output)), log
    end
    julia("using Stored", "off")
    output, log = julia(SESSION, "info")
    @test output == "true\n"^3
    before, after = split(log, "redefinition")
    @test !occursin("differentiate", before)
    @test occursin("differentiate", after)

    fresh = """
    for name in ("EnzymeRS", "Stored")
        println(Base.isprecompiled(Base.identify_package(name)))
    end
    """
    @test julia(fresh, "off")[1] == "true\ntrue\n"
    open(io -> write(io, 0x00), library, "a")
    @test julia(fresh, "off")[1] == "true\nfalse\n"
end

# Libraries that would not work are refused, with the reason.

using EnzymeRS, Test
using EnzymeRS.Native: checked_dlopen, library_path

const FOLDER = mktempdir()
const LIBRARY = read(library_path(), String)

function refusal(path::String)
    failure = try
        checked_dlopen(path)
    catch failure
        failure
    end
    return sprint(showerror, failure::EnzymeRSError)
end

function refusal_of_bytes(bytes)
    path = tempname(FOLDER) * ".so"
    write(path, bytes)
    return refusal(path)
end

refusal_after(change::Pair) = refusal_of_bytes(replace(LIBRARY, change))

@testset "a library for something else" begin
    stamp = EnzymeRS.Native.read_stamp(Vector{UInt8}(LIBRARY))
    for (name, label) in ("version" => "EnzymeRS", "interface" => "interface", "julia" => "Julia", "llvm" => "LLVM")
        ours = stamp[name]
        other = replace(ours, isdigit => '9')
        message = refusal_after(" $name=$ours" => " $name=$other")
        @test occursin("was built for $label $other, and this is $label $ours", message)
    end
end

@testset "files that are no library" begin
    @test occursin("does not exist", refusal(joinpath(FOLDER, "missing.so")))
    @test occursin("is a folder", refusal(FOLDER))
    @test occursin("is not a library of EnzymeRS", refusal_of_bytes(""))
    @test occursin("is not a library of EnzymeRS", refusal_of_bytes("some text"))
    @test occursin("is not a library of EnzymeRS", refusal(Base.julia_cmd()[1]))
    @test occursin("does not load", refusal_of_bytes("some text" * LIBRARY))
    if Sys.islinux()
        @test occursin("is cut short", refusal_of_bytes(codeunits(LIBRARY)[1:(end ÷ 2)]))
        message = refusal_after("libLLVM" => "libABCD")
        @test occursin("does not load", message) && occursin("libABCD", message)
    end
end

@testset "a bad override is reported by the first derivative, and can be corrected" begin
    missing_library = joinpath(FOLDER, "missing.so")
    code = """
    using EnzymeRS
    attempt() = try
        println(gradient(Reverse, sin, 0.0))
    catch failure
        println(sprint(showerror, failure::EnzymeRSError))
    end
    ENV["ENZYMERS_LIBRARY"] = ARGS[1]
    attempt()
    ENV["ENZYMERS_LIBRARY"] = ARGS[2]
    attempt()
    """
    command = `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no
               -e $code $missing_library $(library_path())`
    output = readlines(command)
    @test output[1] == "EnzymeRSError: the library $missing_library does not exist"
    @test startswith(output[2], "Hint: Point ENZYMERS_LIBRARY")
    @test output[3:end] == ["(1.0,)"]
end

# Where the package and the library disagree on a record, the request fails with an error and not a crash.

using EnzymeRS, Test
using EnzymeRS: Compat, Native
using EnzymeRS.Native: Request, ask
using Main.Support

struct Unknown <: Request end

# The library tells requests apart by their names alone.
struct LogStage{T} <: Request
    stage::T
end

struct RuntimeSymbols{Reply} <: Request end

Native.reply_type(::Union{Unknown, LogStage}) = Nothing
Native.reply_type(::RuntimeSymbols{Reply}) where {Reply} = Reply

@testset "records that do not match" begin
    @test contains(refusal(() -> ask(Unknown())), "there is no request Unknown")
    @test contains(refusal(() -> ask(LogStage(1))), "LogStage has no field stage of the expected type")
    @test contains(refusal(() -> ask(LogStage("emit"))), "LogStage has no field nanoseconds")
    @test contains(refusal(() -> ask(Native.VerifiedText(C_NULL))), "VerifiedText has no field llvm")
    @test contains(refusal(() -> ask(RuntimeSymbols{Int}())), "a reply has an unexpected Array")
    @test contains(refusal(() -> ask(RuntimeSymbols{Vector{Symbol}}())), "a reply has an unexpected String")
    @test contains(refusal(() -> ask(RuntimeSymbols{Vector{Int}}())), "a vector of an unexpected type")
end

@testset "a reply survives collections while it is built" begin
    expected, collections = ask(Native.RuntimeSymbols()), Base.gc_num().pause
    @test "ijl_apply_generic" in expected
    # Replies are all that this loop allocates, so that is where the collector runs.
    is_intact = true
    while is_intact && Base.gc_num().pause < collections + 3
        is_intact = ask(Native.RuntimeSymbols()) == expected
    end
    @test is_intact
end

@testset "a C function that Julia lacks is named" begin
    @test contains(refusal(() -> Compat.check_runtime_symbols(["jl_no_such"])), "needs the C function `jl_no_such`")
end

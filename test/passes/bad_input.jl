# Input that crashes LLVM must leave this process, and the caller's module, as they were.
# crates/enzymers-opt/tests/mutants has the mutants that stay valid.

using EnzymeRS: run_passes, run_passes!
using Random: Xoshiro

include("../support/llvm_modules.jl")

const PIPELINE = "preserve-nvvm,enzyme-fixup-batched-julia,enzyme-fixup-julia,instcombine,preserve-nvvm-end"
const SOURCE = """
define double @f(ptr "enzyme_sret"="test_type3" %out, double %x) {
  %y = call double @__nv_sin(double %x)
  store double %y, ptr %out
  ret double %y
}
declare double @__nv_sin(double)
"""
const EXPECTED = run_passes(SOURCE, PIPELINE)

function damaged(rng::Xoshiro, bytes::Vector{UInt8})
    position = rand(rng, 5:length(bytes))
    rand(rng) < 0.1 && return bytes[1:(position & ~3)]
    return setindex!(copy(bytes), bytes[position] ⊻ 0x01 << rand(rng, 0:7), position)
end

@testset "damaged $name" for (name, bytes) in (("text", Vector(codeunits(SOURCE))), ("bitcode", bitcode(SOURCE)))
    rng = Xoshiro(1)
    errors = [failure(() -> run_passes(damaged(rng, bytes), PIPELINE)) for _ in 1:150]
    @test 0 < count(isnothing, errors) < length(errors)
    @test !any(error -> error !== nothing && occursin("internal error", error.message), errors)
    @test run_passes(SOURCE, PIPELINE) == EXPECTED
end

@testset "a crash is an error" begin
    @test occursin("nested too deeply", failure(() -> run_passes("%t = type " * "{"^5_000_000, "")).message)
    @test occursin("LLVM's own passes", failure(() -> run_passes(SOURCE, "trigger-crash")).message)
    @test run_passes(SOURCE, PIPELINE) == EXPECTED
end

@testset "a live module survives $pass" for pass in ("trigger-crash", "pgo-instr-use")
    with_module(SOURCE) do mod
        before = printed(mod)
        @test failure(() -> run_passes!(mod, "enzyme-fixup-julia,$pass")).code == "Pipeline"
        @test printed(mod) == before
        @test run_passes!(mod, PIPELINE)
        @test occursin("sret({ double, { double } })", printed(mod))
    end
end

@testset "tasks share the second process" begin
    tasks = [Threads.@spawn run_passes(SOURCE, PIPELINE) for _ in 1:8]
    @test all(==(EXPECTED), fetch.(tasks))
end

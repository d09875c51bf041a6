# Running the core's passes on LLVM modules from Julia.
# Bounds checks: forced

using EnzymeRS: EnzymeRSError, run_passes, run_passes!
using Test

include("../support/llvm_modules.jl")

const GOOD = """
define void @f(ptr "enzyme_sret"="test_type3" %out) {
  ret void
}
"""
const UNREADABLE = GOOD *
    """
define void @g(ptr "enzyme_sret"="12345" %out) {
  ret void
}
"""

@testset "text" begin
    rewritten = run_passes(GOOD, "enzyme-fixup-julia")
    @test occursin("sret({ double })", rewritten)
    @test run_passes(rewritten, "enzyme-fixup-julia") == rewritten
    @test run_passes('\ufeff' * replace(GOOD, "\n" => "\r\n"), "enzyme-fixup-julia") == rewritten
end

@testset "bitcode" begin
    body(ir) = ir[findfirst("define", ir)[1]:end]
    expected = body(run_passes(GOOD, "enzyme-fixup-julia"))
    bytes = bitcode(GOOD)
    header = reinterpret(UInt8, UInt32[0x0b17c0de, 0, 20, length(bytes), 0])
    for input in (bytes, String(copy(bytes)), [header; bytes], codeunits(GOOD))
        @test body(run_passes(input, "enzyme-fixup-julia")) == expected
    end
    @test bytes == bitcode(GOOD)
end

@testset "errors" begin
    unreadable = failure(() -> run_passes(UNREADABLE, "enzyme-fixup-julia"))
    @test unreadable.code == "C9"
    @test occursin("@g", unreadable.message) && occursin("%out", unreadable.message)
    @test failure(() -> run_passes(GOOD, "no-such-pass")).code == "Pipeline"
    @test occursin("expected top-level entity", failure(() -> run_passes("f(x) = x", "")).message)
    @test occursin("bitcode", failure(() -> run_passes("BC\xc0\xde", "")).message)
    invalid = "define i8 @f() {\n  %a = add i8 %a, 1\n  ret i8 %a\n}"
    @test occursin("not valid IR", failure(() -> run_passes(invalid, "")).message)
    with_module(invalid) do mod
        @test occursin("not valid IR", failure(() -> run_passes!(mod, "dce")).message)
    end
    for not_a_module in (C_NULL, GOOD, UInt8[1], 7)
        @test_throws EnzymeRSError run_passes!(not_a_module, "dce")
    end
end

@testset "warnings are logged" begin
    unrooted = """
    define void @f(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots, ptr addrspace(10) %x) {
      store ptr addrspace(10) %x, ptr %out
      ret void
    }
    """
    @test_logs (:warn, r"^\[C4\]") run_passes(unrooted, "enzyme-fixup-julia")
end

@testset "a live module as $wrap" for wrap in (identity, WrappedModule)
    with_module(GOOD) do mod
        @test run_passes!(wrap(mod), "enzyme-fixup-julia")
        @test occursin("sret({ double })", printed(mod))
        @test !run_passes!(wrap(mod), "enzyme-fixup-julia")
    end
    with_module(UNREADABLE * "declare double @__nv_sin(double)") do mod
        before = printed(mod)
        @test failure(() -> run_passes!(wrap(mod), "preserve-nvvm,enzyme-fixup-julia")).code == "C9"
        @test printed(mod) == before
    end
end

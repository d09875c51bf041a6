using EnzymeRS: EnzymeRSError, run_passes, run_passes!
using Test

const LLVM = Base.libllvm_path()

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

function failure(f)
    try
        f()
    catch error
        error isa EnzymeRSError && return error
        rethrow()
    end
    return nothing
end

# Wraps a module as LLVM.jl does.
mutable struct OpaqueModule end
struct WrappedModule
    ref::Ptr{OpaqueModule}
end
Base.unsafe_convert(::Type{Ptr{OpaqueModule}}, mod::WrappedModule) = mod.ref

function with_module(f, ir::String)
    context = @ccall LLVM.LLVMContextCreate()::Ptr{Cvoid}
    buffer = @ccall LLVM.LLVMCreateMemoryBufferWithMemoryRangeCopy(
        ir::Ptr{UInt8},
        sizeof(ir)::Csize_t,
        "test"::Cstring,
    )::Ptr{Cvoid}
    mod = Ref{Ptr{OpaqueModule}}()
    failed = @ccall LLVM.LLVMParseIRInContext(
        context::Ptr{Cvoid},
        buffer::Ptr{Cvoid},
        mod::Ptr{Ptr{OpaqueModule}},
        C_NULL::Ptr{Cvoid},
    )::Cint
    @test failed == 0
    f(mod[])
    return @ccall LLVM.LLVMContextDispose(context::Ptr{Cvoid})::Cvoid
end

function printed(mod::Ptr{OpaqueModule})
    message = @ccall LLVM.LLVMPrintModuleToString(mod::Ptr{OpaqueModule})::Ptr{UInt8}
    text = unsafe_string(message)
    @ccall LLVM.LLVMDisposeMessage(message::Ptr{UInt8})::Cvoid
    return text
end

@testset "text" begin
    rewritten = run_passes(GOOD, "enzyme-fixup-julia")
    @test occursin("sret({ double })", rewritten)
    @test run_passes(rewritten, "enzyme-fixup-julia") == rewritten
    @test run_passes('\ufeff' * replace(GOOD, "\n" => "\r\n"), "enzyme-fixup-julia") ==
        rewritten
end

@testset "errors" begin
    unreadable = failure(() -> run_passes(UNREADABLE, "enzyme-fixup-julia"))
    @test unreadable.code == "C9"
    @test occursin("@g", unreadable.message) && occursin("%out", unreadable.message)
    @test failure(() -> run_passes(GOOD, "no-such-pass")).code == "Pipeline"
    @test occursin(
        "expected top-level entity",
        failure(() -> run_passes("f(x) = x", "")).message,
    )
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
        @test failure(
            () -> run_passes!(wrap(mod), "preserve-nvvm,enzyme-fixup-julia"),
        ).code ==
            "C9"
        @test printed(mod) == before
    end
end

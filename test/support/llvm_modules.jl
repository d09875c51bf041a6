# Live LLVM modules, for the tests of the passes.

using EnzymeRS: EnzymeRSError
using Test

const LLVM = Base.libllvm_path()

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

function bitcode(ir::String)
    bytes = UInt8[]
    with_module(ir) do mod
        buffer = @ccall LLVM.LLVMWriteBitcodeToMemoryBuffer(mod::Ptr{OpaqueModule})::Ptr{Cvoid}
        start = @ccall LLVM.LLVMGetBufferStart(buffer::Ptr{Cvoid})::Ptr{UInt8}
        size = @ccall LLVM.LLVMGetBufferSize(buffer::Ptr{Cvoid})::Csize_t
        append!(bytes, unsafe_wrap(Array, start, size))
        @ccall LLVM.LLVMDisposeMemoryBuffer(buffer::Ptr{Cvoid})::Cvoid
    end
    return bytes
end

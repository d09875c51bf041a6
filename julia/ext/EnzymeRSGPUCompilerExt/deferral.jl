# How a kernel's call reaches `compile_derivative`.
#
# GPUCompiler replaces each call `deferred_codegen(id)` by the address of what it compiles for the
# entry `id` of `deferred_codegen_jobs`. An entry that is no job is taken for a function and
# argument types, from which it makes a job with the kernel's configuration and world. The derivative
# needs both, so its entry is of that second kind, with a `Request` in place of the function.

"The function in an entry of `deferred_codegen_jobs`. `call` is a `DeviceCall` type."
struct Request
    call::DataType
end

struct DerivativeTarget <: GPUCompiler.AbstractCompilerTarget end

struct DerivativeParams <: GPUCompiler.AbstractCompilerParams
    call::DataType
    kernel::CompilerConfig
end

const DerivativeJob = CompilerJob{DerivativeTarget, DerivativeParams}

Device.has_device_compiler(::Nothing) = true

# GPUCompiler gives Julia's JIT a marker that returns its argument, but a package image must bring
# its own. Julia renames a second definition, so others only declare it.
const OWN_MARKER = """
define weak ptr @deferred_codegen(i64 %id) noinline {
    %address = inttoptr i64 %id to ptr
    ret ptr %address
}"""

"""
LLVM IR that gives the derivative's address in a kernel, and null on the host. It calls the marker for two entries of
one job. GPUCompiler replaces both calls by the same address, while on the host they return their different numbers.
"""
function address_code(id::Int)::String
    return """
    $(Compat.generating_output() ? OWN_MARKER : "declare ptr @deferred_codegen(i64)")
    define ptr @address() alwaysinline {
        %first = call ptr @deferred_codegen(i64 $id)
        %second = call ptr @deferred_codegen(i64 $(id + 1))
        %same = icmp eq ptr %first, %second
        %address = select i1 %same, ptr %first, ptr null
        ret ptr %address
    }"""
end

"""
Adds the two entries for a call, and gives the first number. GPUCompiler's own are positive. It is
random, so that code from a package image cannot name the entry of another call.
"""
function register(call::DataType)::Int
    id = -2 * Int(hash(time_ns(), objectid(call)) >> 2) - 2
    for number in (id, id + 1)
        GPUCompiler.deferred_codegen_jobs[number] = (Request(call), Tuple{})
    end
    return id
end

@generated function Device.device_address(request::DeviceCall)
    code = (address_code(register(request)), "address")
    return Expr(:block, Expr(:meta, :inline), :(Base.llvmcall($code, Ptr{Cvoid}, Tuple{})))
end

GPUCompiler.methodinstance(request::Request, ::Type, ::Integer) = request

function GPUCompiler.CompilerJob(request::Request, kernel::CompilerConfig, world::UInt)
    params = DerivativeParams(request.call, kernel)
    config = CompilerConfig(DerivativeTarget(), params; kernel = false, toplevel = false)
    # A job must have a source, though this one is never compiled.
    return CompilerJob(GPUCompiler.methodinstance(typeof(identity), Tuple{Nothing}, world), config, world)
end

function GPUCompiler.compile_unhooked(::Symbol, job::DerivativeJob)
    (; call, kernel) = job.config.params
    derivative = compile_derivative(call, kernel, job.world)
    return derivative.mod, (; derivative.entry, compiled = Dict(), OBJECT_TABLE => derivative.objects)
end

# GPUCompiler keeps the entry function of every job, even after the kernel has inlined it.
function GPUCompiler.finish_ir!(::DerivativeJob, mod::LLVM.Module, entry::LLVM.Function)
    if isempty(LLVM.uses(entry))
        LLVM.erase!(entry)
        LLVM.run!("globaldce", mod)
    end
    return entry
end

# Hooks into GPUCompiler's deferred code generation, so that compiling a kernel calls `compile_derivative`.
#
# GPUCompiler replaces each call of the marker `deferred_codegen(id)` by the address of what it compiles for the entry
# `id` of `deferred_codegen_jobs`. An entry is either a finished job, or a function with argument types, from which
# GPUCompiler makes a job with the kernel's configuration and world. The derivative needs that configuration and world.
# So its entry is of the second kind, with a `Request` in place of the function, and the methods below turn that into a
# `DerivativeJob`.

"The function in an entry of `deferred_codegen_jobs`. `call` is a `DeviceCall` type, and `id` its first entry."
struct Request
    call::DataType
    id::Int
end

struct DerivativeTarget <: GPUCompiler.AbstractCompilerTarget end

struct DerivativeParams <: GPUCompiler.AbstractCompilerParams
    request::Request
    kernel::CompilerConfig
end

const DerivativeJob = CompilerJob{DerivativeTarget, DerivativeParams}

Device.has_device_compiler(::Nothing) = true

# GPUCompiler defines the marker in Julia's JIT, as a function that returns its argument. Code in a package image needs
# a definition of its own. Other code must only declare it, since Julia would rename a second definition.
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
Adds the two entries for `call` to `deferred_codegen_jobs`, and returns the first one's id. The ids are negative, since
GPUCompiler's own are positive. They are random, so that an id in a package image cannot name another call's entry.
"""
function register(call::DataType)::Int
    id = -2 * Int(hash(time_ns(), objectid(call)) >> 2) - 2
    for number in (id, id + 1)
        GPUCompiler.deferred_codegen_jobs[number] = (Request(call, id), Tuple{})
    end
    return id
end

@generated function Device.device_address(request::DeviceCall)
    code = (address_code(register(request)), "address")
    return Expr(:block, Expr(:meta, :inline), :(Base.llvmcall($code, Ptr{Cvoid}, Tuple{})))
end

GPUCompiler.methodinstance(request::Request, ::Type, ::Integer) = request

function GPUCompiler.CompilerJob(request::Request, kernel::CompilerConfig, world::UInt)
    params = DerivativeParams(request, kernel)
    config = CompilerConfig(DerivativeTarget(), params; kernel = false, toplevel = false)
    # A job must have a source, though this one is never compiled.
    return CompilerJob(GPUCompiler.methodinstance(typeof(identity), Tuple{Nothing}, world), config, world)
end

function GPUCompiler.compile_unhooked(::Symbol, job::DerivativeJob)
    (; request, kernel) = job.config.params
    derivative = compile_derivative(request.call, kernel, job.world)
    add_setup!(derivative.job, derivative.entry, calling_kernels(request.id))
    return derivative.mod, (; derivative.entry, compiled = Dict(), OBJECT_TABLE => derivative.objects)
end

# GPUCompiler keeps the entry function of every job, even after the kernel has inlined it. This removes the dead copy.
function GPUCompiler.finish_ir!(::DerivativeJob, mod::LLVM.Module, entry::LLVM.Function)
    if isempty(LLVM.uses(entry))
        LLVM.erase!(entry)
        LLVM.run!("globaldce", mod)
    end
    return entry
end

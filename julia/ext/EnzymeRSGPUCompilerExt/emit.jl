# Turns the front end's code into a module for the kernel's target.
#
# GPUCompiler would infer the code itself, and inline the calls that have rules. So the job here has parameters of its
# own, for which only that first step is replaced. GPUCompiler then lowers throws and its intrinsics as for any function.

"`code` is a list for Julia's code generator, whose first function is the entry. `callees` are those of its call graph."
mutable struct EmittedParams <: GPUCompiler.AbstractCompilerParams
    const code::Vector{Any}
    const callees::Vector{Frontend.Callee}
end

const EmittedJob = CompilerJob{<:GPUCompiler.AbstractCompilerTarget, EmittedParams}

mark!(f::LLVM.Function, key::String, value::String = "") = push!(
    LLVM.function_attributes(f),
    LLVM.StringAttribute(key, value),
)

function empty_module(target::GPUCompiler.AbstractCompilerTarget)::LLVM.ThreadSafeModule
    owner, layout = LLVM.ThreadSafeModule("derivative"), GPUCompiler.julia_datalayout(target)
    owner() do mod
        LLVM.triple!(mod, GPUCompiler.llvm_triple(target))
        layout === nothing || LLVM.datalayout!(mod, layout)
        versions = (
            "Dwarf Version" => GPUCompiler.dwarf_version(target),
            "Debug Info Version" => LLVM.DEBUG_METADATA_VERSION(),
        )
        for (name, version) in versions
            LLVM.flags(mod)[name, LLVM.API.LLVMModuleFlagBehaviorWarning] = LLVM.Metadata(LLVM.ConstantInt(version))
        end
    end
    return owner
end

function GPUCompiler.compile_method_instance(@nospecialize(job::EmittedJob))
    (; code, callees), owner = job.config.params, empty_module(job.config.target)
    native = Compat.emit_for_device(code, Ptr{Cvoid}(owner.ref), Cint(GPUCompiler.llvm_debug_info(job)))
    function_of(emitted::CodeInstance) = LLVM.Function(LLVM.API.LLVMValueRef(Compat.emitted_function(native, emitted)))
    for callee in callees
        callee.math === nothing || mark!(function_of(callee.emitted), "enzyme_math", callee.math)
        callee.math === nothing && !callee.has_body && mark!(function_of(callee.emitted), "enzyme_inactive")
    end
    entry = function_of(code[1])
    mod = LLVM.parent(entry)
    compiled = Dict{Any, Any}(job.source => (; ci = code[1], func = nothing, specfunc = LLVM.name(entry)))
    return mod, compiled, object_addresses!(mod)
end

"The module of `code` for the back end of `job`, its entry, and its table of objects."
function emit(job::CompilerJob, code::Vector{Any}, callees::Vector{Frontend.Callee} = Frontend.Callee[])
    config = CompilerConfig(job.config; params = EmittedParams(code, callees))
    mod, meta = GPUCompiler.compile_unhooked(:llvm, CompilerJob(Compat.method_instance(code[1]), config, job.world))
    return mod, meta.entry, meta[OBJECT_TABLE]
end

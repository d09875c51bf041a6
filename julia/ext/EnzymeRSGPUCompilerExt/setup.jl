# Runs the back end's `finish_module!` for a derivative.
#
# A back end uses that hook to start a kernel with code for the variables that it finds in the kernel's module: CUDA.jl
# seeds its random number generator, and AMDGPU.jl zeroes shared arrays. A derivative is linked only afterwards. So the
# hook is given an empty function in the derivative's module, and the kernel starts with a call of what it makes of that.

"The kernels that reach the marker with this `id`. GPUCompiler does not say which module a deferred job is for."
function calling_kernels(id::Int)::Vector{LLVM.Function}
    callers(value::LLVM.Value) = LLVM.Function[
        LLVM.parent(LLVM.parent(call))
        for call in map(LLVM.user, LLVM.uses(value))
        if call isa LLVM.CallInst && LLVM.API.LLVMGetInstructionParent(call) != C_NULL
    ]
    # A constant is one object for all modules of a context.
    reached = unique(callers(LLVM.ConstantInt(id)))
    for f in reached
        append!(reached, setdiff(callers(f), reached))
    end
    return filter(f -> isempty(LLVM.uses(f)) && LLVM.linkage(f) == LLVM.API.LLVMExternalLinkage, reached)
end

"Runs the hook on a new, empty function with this calling convention, and returns that function."
function finished_function!(job::CompilerJob, mod::LLVM.Module, name::String, convention::Integer)::LLVM.Function
    f = LLVM.Function(mod, name, LLVM.FunctionType(LLVM.VoidType()))
    LLVM.IRBuilder() do builder
        LLVM.position!(builder, LLVM.BasicBlock(f, "start"))
        return LLVM.ret!(builder)
    end
    LLVM.callconv!(f, convention)
    f = GPUCompiler.finish_module!(job, mod, f)
    LLVM.callconv!(f, LLVM.API.LLVMCCallConv)
    return f
end

"Lets the back end define its constants, such as the version of the device, which decide branches."
function define_constants!(job::CompilerJob, mod::LLVM.Module)
    return LLVM.erase!(finished_function!(job, mod, "enzymers_unused", UInt32(LLVM.API.LLVMCCallConv)))
end

"Starts each of the `kernels` with what the back end wants done for the derivative `entry`."
function add_setup!(job::CompilerJob, entry::LLVM.Function, kernels::Vector{LLVM.Function})
    name, convention = LLVM.name(entry) * "_setup", isempty(kernels) ? LLVM.callconv(entry) : LLVM.callconv(kernels[1])
    setup = finished_function!(job, LLVM.parent(entry), name, convention)
    sum(block -> length(collect(LLVM.instructions(block))), LLVM.blocks(setup)) == 1 && return LLVM.erase!(setup)
    isempty(kernels) &&
        refuse("Call `autodiff_deferred` directly in the kernel.", "The kernel that calls a derivative was not found.")
    push!(LLVM.function_attributes(setup), LLVM.EnumAttribute("alwaysinline"))
    for kernel in kernels
        functions, signature = LLVM.functions(LLVM.parent(kernel)), LLVM.function_type(setup)
        declared = haskey(functions, name) ? functions[name] : LLVM.Function(LLVM.parent(kernel), name, signature)
        body = Iterators.dropwhile(x -> x isa LLVM.AllocaInst, LLVM.instructions(first(LLVM.blocks(kernel))))
        LLVM.IRBuilder() do builder
            LLVM.position!(builder, first(body))
            scope = LLVM.subprogram(kernel)
            scope === nothing || LLVM.debuglocation!(builder, LLVM.DILocation(0, 0, scope))
            return LLVM.call!(builder, signature, declared)
        end
    end
    return nothing
end

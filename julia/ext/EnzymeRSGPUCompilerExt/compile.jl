# Compiles the derivative for a `DeviceCall`. GPUCompiler emits the `DeviceRoot` with the kernel's configuration,
# `rules.jl` applies the rule tables to that module, and the core differentiates it in place.

"Numbers the derivatives, whose names must differ because one kernel may call several."
const DERIVATIVES = Threads.Atomic{Int}(0)

function frame(instance::MethodInstance)::String
    method = instance.def::Method
    return "$(method.name) at $(method.file):$(method.line)"
end

function with_frames(error::EnzymeRSError, frames::Vector{String})
    return EnzymeRSError(error.message, error.hint, frames, error.code)
end

"`config` with debug information turned on, so that a refusal can name a source line."
function with_positions(config::CompilerConfig)::CompilerConfig
    target, T = config.target, typeof(config.target)
    if target isa GPUCompiler.PTXCompilerTarget
        target = T((name === :debuginfo ? true : getfield(target, name) for name in fieldnames(T))...)
    end
    return CompilerConfig(config; target, debug_level = max(config.debug_level, 1))
end

"""
Returns the derivative's module `mod`, its `entry` function, its table of `objects`, and the `bound` on its tape or
`nothing`. After a refusal without a source position, it compiles once more with debug information to find one.
"""
function compile_derivative(call::DataType, kernel::CompilerConfig, world::UInt)
    try
        return differentiate(call, kernel, world)
    catch error
        (error isa EnzymeRSError && isempty(error.frames)) || rethrow()
    end
    try
        return differentiate(call, with_positions(kernel), world)
    catch error
        (error isa EnzymeRSError && isempty(error.frames)) || rethrow()
        throw(with_frames(error, definition_frames(call, world)))
    end
end

"Where the differentiated function is defined."
function definition_frames(call::DataType, world::UInt)::Vector{String}
    signature = Tuple{(A.parameters[1] for A in call.parameters[4].parameters)...}
    match = Compat.only_match(signature, world)
    return match === nothing ? String[] : [frame(Compat.method_instance(match))]
end

function differentiate(call::DataType, kernel::CompilerConfig, world::UInt)
    plan = DevicePlan(call)
    inference = Frontend.new_inference(world)
    for operand in plan.operands
        any(operand.active) && check_inactive_types(inference, operand.type, String[])
    end
    # `always_inline` is off, because a rule table can be applied only to a function that is still called.
    config = CompilerConfig(
        kernel;
        kernel = false,
        name = nothing,
        entry_abi = :specfunc,
        always_inline = false,
        toplevel = false,
        only_entry = false,
    )
    root = GPUCompiler.methodinstance(Device.root_type(plan), Tuple{Device.parameter_types(plan)...}, world)
    job = CompilerJob(root, config, world)
    mod, root_name, objects = emit_with_rules(job)
    name = "enzymers_derivative_$(Threads.atomic_add!(DERIVATIVES, 1))"
    bound, _ = Device.differentiate_for_device(call, Native.module_handle(mod), root_name, name)
    report_traps!(job, mod)
    drop_unused_objects!(mod, objects)
    return (; mod, entry = LLVM.functions(mod)[name], objects, bound)
end

"Replaces each trap that the core has emitted by a GPUCompiler exception, so that the host prints its reason."
function report_traps!(job::CompilerJob, mod::LLVM.Module)
    for f in collect(LLVM.functions(mod)), attribute in collect(LLVM.function_attributes(f))
        (attribute isa LLVM.StringAttribute && LLVM.kind(attribute) == "enzymers_trap") || continue
        trap = first(LLVM.instructions(first(LLVM.blocks(f))))
        LLVM.IRBuilder() do builder
            LLVM.position!(builder, trap)
            return GPUCompiler.emit_exception!(job, builder, "EnzymeRSError: " * LLVM.value(attribute), trap)
        end
        LLVM.erase!(trap)
    end
    return nothing
end

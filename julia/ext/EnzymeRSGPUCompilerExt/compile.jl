# Compiles the derivative for a `DeviceCall`. The front end infers the `DeviceRoot` with the kernel's interpreter,
# `emit.jl` makes a module of that, and the core differentiates it in place.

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
Returns the derivative's module `mod`, its `entry` function, its table of `objects`, the `job` of its root, and the
`bound` on its tape or `nothing`. After a refusal without a source position, it compiles once more with debug information to find one.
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

"Throws if a `T` has floats in a part that is declared with `inactive_type`. Such a part may be its own shadow."
function check_inactive_types(inference::Frontend.Inference, @nospecialize(T), seen::IdSet{Any} = IdSet{Any}())
    (T isa DataType && isconcretetype(T) && Layouts.holds_floats(T) && !(T in seen)) || return nothing
    push!(seen, T)
    Frontend.is_inactive_type(inference, T) &&
        refuse("Pass it as `Const`.", "On a device an active argument cannot hold the inactive type `", T, "`.")
    for part in (T <: Union{Ptr, Core.LLVMPtr} ? (T.parameters[1],) : fieldtypes(T))
        check_inactive_types(inference, part, seen)
    end
    return nothing
end

function root_job(plan::DevicePlan, kernel::CompilerConfig, world::UInt)::CompilerJob
    options = (; kernel = false, name = nothing, entry_abi = :specfunc, toplevel = false, only_entry = false)
    root = GPUCompiler.methodinstance(Device.root_type(plan), Tuple{Device.parameter_types(plan)...}, world)
    job = CompilerJob(root, CompilerConfig(kernel; options...), world)
    GPUCompiler.can_throw(job) &&
        refuse(
            "Use `autodiff` in code that has Julia's runtime.",
            "`autodiff_deferred` cannot be compiled for a target that throws Julia's exceptions.",
        )
    return job
end

function differentiate(call::DataType, kernel::CompilerConfig, world::UInt)
    plan = DevicePlan(call)
    job = root_job(plan, kernel, world)
    inference = Frontend.new_inference(world, GPUCompiler.get_interpreter(job))
    foreach(operand -> any(operand.active) && check_inactive_types(inference, operand.type), plan.operands)
    graph = Frontend.device_graph(inference, job.source, plan.sweep !== :forward)
    code, words = Frontend.device_code(graph), zeros(Int, length(graph.typed_calls))
    name = "enzymers_derivative_$(Threads.atomic_add!(DERIVATIVES, 1))"
    while true
        mod, root, objects = emit(job, code, graph.callees)
        define_constants!(job, mod)
        define_identity_trap!(job, mod)
        announce_saved_words!(mod, words)
        bound, _ = Device.differentiate_for_device(call, Native.module_handle(mod), LLVM.name(root), name)
        rules = rule_definitions(job, plan, graph, mod)
        if any(rule -> rule.saved_words > words[rule.number], rules)
            foreach(rule -> words[rule.number] = max(words[rule.number], rule.saved_words), rules)
            continue
        end
        has_legacy_atomics(job) && use_legacy_atomics!(mod)
        report_traps!(job, mod)
        drop_unused_objects!(mod, objects)
        foreach(rule -> link_rule!(job, inference, mod, objects, rule), rules)
        return (; mod, entry = LLVM.functions(mod)[name], objects, job, bound)
    end
end

"Reports an exception for `reason` before the instruction `next`."
function report!(job::CompilerJob, next::LLVM.Instruction, reason::String)
    return LLVM.IRBuilder() do builder
        LLVM.position!(builder, next)
        return GPUCompiler.emit_exception!(job, builder, "EnzymeRSError: " * reason, next)
    end
end

function define_identity_trap!(job::CompilerJob, mod::LLVM.Module)
    haskey(LLVM.functions(mod), Frontend.IDENTITY_TRAP) || return nothing
    trap = LLVM.functions(mod)[Frontend.IDENTITY_TRAP]
    for call in map(LLVM.user, collect(LLVM.uses(trap)))
        report!(job, call, "an active float is `===` to a constant: compare floats with `==`")
        LLVM.erase!(call)
    end
    return LLVM.erase!(trap)
end

"Replaces each trap that the core has emitted by a GPUCompiler exception, so that the host prints its reason."
function report_traps!(job::CompilerJob, mod::LLVM.Module)
    for f in collect(LLVM.functions(mod)), attribute in collect(LLVM.function_attributes(f))
        (attribute isa LLVM.StringAttribute && LLVM.kind(attribute) == "enzymers_trap") || continue
        trap = first(LLVM.instructions(first(LLVM.blocks(f))))
        report!(job, trap, LLVM.value(attribute))
        LLVM.erase!(trap)
    end
    return nothing
end

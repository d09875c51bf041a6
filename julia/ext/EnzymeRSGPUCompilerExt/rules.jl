# Defines the sweeps of rules that the core has declared in a derivative, and links them into it.
#
# How much a rule saves for its reverse sweep depends on which operands are active, and only the core knows that. So it
# is first told that each saves nothing. Where that turns out to be wrong, the function is differentiated again.

const RULE_SWEEP = r"^enzymers_rule_(\d+)_([A-Za-z]+)_([01]*)_([01]*)$"

"One declaration. `sweep` is the type of the function that defines it."
struct RuleDefinition
    name::String
    number::Int
    sweep::DataType
    saved_words::Int
    # Whether the rule or its function runs more than once for one call.
    is_repeated::Bool
end

function sweep_instance(job::CompilerJob, @nospecialize(F::DataType), @nospecialize(arguments::Type...))::MethodInstance
    return GPUCompiler.methodinstance(F, Tuple{arguments..., Ptr{UInt8}}, job.world)
end

function RuleDefinition(job::CompilerJob, plan::DevicePlan, graph::Frontend.CallGraph, name::RegexMatch)
    number, kind = parse(Int, name[1]), name[2]
    Types = graph.typed_calls[number]
    kind == "Plain" && return RuleDefinition(name.match, number, Device.PlainCall{Types}, 0, false)
    flags = (Bool[digit == '1' for digit in digits] for digits in (name[3], name[4]))
    Rule, is_repeated = Base.invoke_in_world(job.world, Device.device_rule, plan, Types, flags...)
    result(types::Type...) = Compat.infer(graph.inference, sweep_instance(job, types...)).rettype
    Saved = result(typeof(Device.run_first), Rule)
    sweep = (kind == "First" ? Device.FirstSweep : Device.ReverseSweep){Rule, Saved}
    isbitstype(Saved) && Frontend.is_plain_operand(Saved) && result(sweep) === Nothing ||
        refuse(
            "Make it type-stable, return the types that the host asks for, and keep only plain data on its tape.",
            "A device cannot run the rule for the call ",
            Tuple{Types.parameters[1:(end - 1)]...},
            ".",
        )
    return RuleDefinition(name.match, number, sweep, Device.leaf_words(Saved), is_repeated)
end

function rule_definitions(job::CompilerJob, plan::DevicePlan, graph::Frontend.CallGraph, mod::LLVM.Module)
    names = (match(RULE_SWEEP, LLVM.name(f)) for f in LLVM.functions(mod))
    return RuleDefinition[RuleDefinition(job, plan, graph, name) for name in names if name !== nothing]
end

"Tells the core how many words each typed call saves, by its number."
function announce_saved_words!(mod::LLVM.Module, words::Vector{Int})
    for f in LLVM.functions(mod)
        found = match(r"^enzymers\.rule\.(\d+)\.", LLVM.name(f))
        found === nothing || mark!(f, "enzymers_saved_words", string(words[parse(Int, found[1])]))
    end
    return nothing
end

is_shared(variable::LLVM.GlobalVariable) = LLVM.addrspace(LLVM.value_type(variable)) == 3

function link_rule!(job::CompilerJob, inference::Frontend.Inference, mod::LLVM.Module, objects, rule::RuleDefinition)
    other, entry, others = emit(job, Frontend.device_code(inference, sweep_instance(job, rule.sweep)))
    # Every back end keeps its random number generator there, and each run would draw other numbers.
    rule.is_repeated &&
        any(is_shared, LLVM.globals(other)) &&
        refuse(
            "Define a method for this width that returns the value.",
            "On a device a rule that uses random numbers or shared memory cannot run more than once for a call.",
        )
    LLVM.name!(entry, rule.name)
    LLVM.callconv!(entry, LLVM.API.LLVMCCallConv)
    push!(LLVM.function_attributes(entry), LLVM.EnumAttribute("alwaysinline"))
    link_with_objects!(mod, objects, other, others)
    return LLVM.linkage!(LLVM.functions(mod)[rule.name], LLVM.API.LLVMInternalLinkage)
end

# The front end's driver. `with_program` builds the call graph of a signature, runs Julia's code generator on it, and
# has the Rust library annotate the module with facts, such as the layouts of types. Julia owns the module's memory, so
# a `Program` is valid only inside `with_program`.

"""
An annotated module. `llvm` is its `LLVMModuleRef` and `entry` the name of its root function. `objects` is the object
table, which the IR indexes from zero. `edges` are the module's dependencies for Julia's invalidation: it is out of date
once one of them changes. `typed_calls` and `variables` are those of the `CallGraph`. `changeable` are the constants
that can change.
"""
struct Program
    llvm::Ptr{Cvoid}
    entry::String
    objects::Vector{Any}
    edges::Vector{Any}
    return_type::Any
    typed_calls::Vector{Any}
    changeable::Core.SimpleVector
    variables::Vector{GlobalRef}
    # Whether floats may be written by a call that the core leaves to Julia if it finds it constant.
    has_unseen_writes::Bool
end

function call_graph(
    @nospecialize(signature::Type),
    world::UInt,
    rule_calls::RuleCalls = TYPED_RULES,
    order::Int = 1,
    checks_stores::Bool = false,
)::CallGraph
    graph = CallGraph(new_inference(world), rule_calls, order, checks_stores)
    root = signature isa DataType ? dispatch(graph.inference, signature) : nothing
    code = root !== nothing && allows_specsig(root) ? infer(graph.inference, root) : nothing
    code === nothing &&
        refuse(
            "Check that exactly one method accepts these arguments.",
            "there is no code for a call with the signature ",
            signature,
        )
    define!(graph, code, nothing)
    while !isempty(graph.pending)
        callee = pop!(graph.pending)
        callee.source = rewritten_source(graph, callee)
    end
    return graph
end

function emit_graph(graph::CallGraph)::Compat.NativeOutput
    code = Any[]
    for callee in graph.callees
        push!(
            code,
            callee.emitted,
            @something callee.source Compat.placeholder_source(graph.inference, callee.inferred)
        )
    end
    return Compat.emit_native(code)
end

function llvm_function(native::Compat.NativeOutput, callee::Callee)::Ptr{Cvoid}
    handle = Compat.emitted_function(native, callee.emitted)
    handle == C_NULL &&
        refuse(
            "Write a rule for this function, or mark it with `EnzymeRules.inactive`.",
            "Julia cannot generate code for ",
            instance_of(callee),
        )
    return handle
end

"The name of a function in the module. An overlay is named after the function that it replaces."
function readable_name(instance::MethodInstance)::String
    parameters = (instance.specTypes::DataType).parameters
    F = parameters[1] === typeof(overlay) ? parameters[2] : nothing
    return String(F isa DataType ? F.name.singletonname : (instance.def::Method).name)
end

const INSPECTING_NAMES = String[Compat.c_name(builtin) for builtin in INSPECTING_BUILTINS]

function annotate_module(graph::CallGraph, native::Compat.NativeOutput)::Program
    (; llvm, objects) = ask(Native.OpenModule(Compat.emitted_module(native)))
    constants = Native.ConstantObject[constant_object(object) for object in objects]
    functions = Native.EmittedFunction[]
    for callee in graph.callees
        instance, result = instance_of(callee), callee.emitted.rettype
        arguments = Any[T for T in (instance.specTypes::DataType).parameters if !Compat.is_ghost(T)]
        # The callee's entry in the object table, through which the derivative can call Julia's compiled code for it.
        index = nothing
        differs = callee.asks_for_autodiff || graph.checks_stores && callee.has_body
        if has_native_specsig(callee.inferred) && result === callee.inferred.rettype && !differs
            index = length(objects)
            push!(objects, NativeCallee(C_NULL, instance, result))
        end
        handle, name = llvm_function(native, callee), readable_name(instance)
        (; has_body, math), writes = callee, callee.has_body ? nothing : written_by(callee.inferred)
        push!(functions, Native.EmittedFunction(handle, name, arguments, result, has_body, math, writes, index))
    end
    entry = ask(Native.Annotate(llvm, functions, constants, Opaque, INSPECTING_NAMES))
    mutables = Any[constant.object for constant in constants if constant.kind === :mutable]
    changeable = Core.svec(mutables..., graph.hidden...)
    result = graph.callees[1].inferred.rettype
    (; inference, typed_calls, variables, has_unseen_writes) = graph
    return Program(
        llvm,
        entry,
        objects,
        inference.edges,
        result,
        typed_calls,
        changeable,
        variables,
        has_unseen_writes[],
    )
end

"""
    with_program(body, signature, world, rule_calls = TYPED_RULES, order = 1, checks_stores = false)

Calls `body(program::Program)` with the code that a call of `signature` may run in `world`, and
returns its result. The module is freed afterwards. No method of a rule table is called, so a
generator may call this.
"""
function with_program(
    @nospecialize(body),
    @nospecialize(signature::Type{<:Tuple}),
    world::UInt,
    rule_calls::RuleCalls = TYPED_RULES,
    order::Int = 1,
    checks_stores::Bool = false,
)
    start = time_ns()
    graph = call_graph(signature, world, rule_calls, order, checks_stores)
    start = log_stage("infer", start)
    # An interrupt must not unwind through the code generator or the library.
    return disable_sigint(() -> with_module(body, graph, start))
end

function with_module(@nospecialize(body), graph::CallGraph, start::UInt64)
    native = emit_graph(graph)
    try
        log_stage("emit", start)
        return GC.@preserve graph body(annotate_module(graph, native))
    finally
        Compat.free_native(native)
    end
end

"The text of the module. Throws if it is not valid."
verified_text(program::Program) = ask(Native.VerifiedText(program.llvm))

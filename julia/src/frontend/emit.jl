# Runs Julia's code generator on a call graph, and has the library annotate the module.

"""
An annotated module. `llvm` is its `LLVMModuleRef` and `entry` the name of its root function. The
IR counts `objects` from zero. `edges` suit the `CodeInfo` of a generated function. Its
`min_world` must be set too: code with a `min_world` of 1 is loaded from a package image as valid
for ever, and its edges are ignored.
"""
struct Program
    llvm::Ptr{Cvoid}
    entry::String
    objects::Vector{Any}
    edges::Vector{Any}
    return_type::Any
end

const LINE_TABLES_ONLY = Cint(2)

function call_graph(@nospecialize(signature::Type), world::UInt)::CallGraph
    graph = CallGraph(world)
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

"A body for a callee that needs none, so that the code generator declares it in Julia's way."
function placeholder(inference::Inference, callee::Callee)::CodeInfo
    source = Compiler.codeinfo_for_const(inference.interpreter, instance_of(callee), nothing)
    source.code = Any[ReturnNode()]
    source.ssavaluetypes = Any[Union{}]
    source.rettype = callee.inferred.rettype
    source.min_world = source.max_world = inference.world
    return source
end

function emit_native(graph::CallGraph)::Ptr{Cvoid}
    code = Any[]
    for callee in graph.callees
        source = callee.source
        push!(code, callee.emitted, source === nothing ? placeholder(graph.inference, callee) : source)
    end
    parameters = Base.CodegenParams(;
        track_allocations = false,
        code_coverage = false,
        prefer_specsig = true,
        gnu_pubnames = false,
        debug_info_kind = LINE_TABLES_ONLY,
        debug_info_level = Cint(1),
        safepoint_on_entry = false,
        gcstack_arg = true,
        use_jlplt = true,
    )
    return @ccall jl_emit_native(code::Any, C_NULL::Ptr{Cvoid}, parameters::Ref{Base.CodegenParams}, false::Cint)::Ptr{
        Cvoid,
    }
end

"Asked to write no output, `jl_dump_native` only frees the module and its context."
function free_native(native::Ptr{Cvoid})
    none = C_NULL
    @ccall jl_dump_native(
        native::Ptr{Cvoid},
        none::Ptr{Cvoid},
        none::Ptr{Cvoid},
        none::Ptr{Cvoid},
        none::Ptr{Cvoid},
        none::Ptr{Cvoid},
        none::Ptr{Cvoid},
        none::Ptr{Cvoid},
    )::Cvoid
    return nothing
end

function emitted_function(native::Ptr{Cvoid}, callee::Callee)::Ptr{Cvoid}
    wrapper, specialised = Ref(Int32(0)), Ref(Int32(0))
    @ccall jl_get_function_id(
        native::Ptr{Cvoid},
        callee.emitted::Any,
        wrapper::Ref{Int32},
        specialised::Ref{Int32},
    )::Cvoid
    (wrapper[] > 0 && specialised[] > 0) ||
        refuse(
            "Write a rule for this function, or mark it with `EnzymeRules.inactive`.",
            "Julia cannot generate code for ",
            instance_of(callee),
        )
    return @ccall jl_get_llvm_function(native::Ptr{Cvoid}, (specialised[] - 1)::UInt32)::Ptr{Cvoid}
end

"Whether a specialised signature leaves out an argument of this type."
function is_ghost(@nospecialize(T))
    return Compiler.isconstType(T) || (is_unboxed(T) && Core.sizeof(T) == 0)
end

"An overlay goes by the name of the function that it stands for."
function readable_name(instance::MethodInstance)::String
    parameters = (instance.specTypes::DataType).parameters
    F = parameters[1] === typeof(overlay) ? parameters[2] : nothing
    return String(F isa DataType ? F.name.singletonname : (instance.def::Method).name)
end

function c_name(builtin::Core.Builtin)
    name = builtin === (===) ? :is : builtin === (<:) ? :issubtype : nameof(builtin)
    return string("jl_f_", name)
end

const INSPECTING_NAMES = String[c_name(builtin) for builtin in INSPECTING_BUILTINS]

function annotate_module(graph::CallGraph, native::Ptr{Cvoid})::Program
    owner = @ccall jl_get_llvm_module(native::Ptr{Cvoid})::Ptr{Cvoid}
    (; llvm, objects) = ask(Native.OpenModule(owner))
    constants = Native.ConstantObject[constant_object(object) for object in objects]
    functions = Native.EmittedFunction[]
    for callee in graph.callees
        instance, result = instance_of(callee), callee.emitted.rettype
        arguments = Any[T for T in (instance.specTypes::DataType).parameters if !is_ghost(T)]
        index = nothing
        if has_native_specsig(callee.inferred) && result === callee.inferred.rettype
            index = length(objects)
            push!(objects, NativeCallee(C_NULL, instance, result))
        end
        handle, name = emitted_function(native, callee), readable_name(instance)
        push!(functions, Native.EmittedFunction(handle, name, arguments, result, callee.has_body, callee.math, index))
    end
    entry = ask(Native.Annotate(llvm, functions, constants, Opaque, INSPECTING_NAMES))
    return Program(llvm, entry, objects, graph.inference.edges, graph.callees[1].inferred.rettype)
end

"""
    with_program(body, signature, world)

Calls `body(program::Program)` with the code that a call of `signature` may run in `world`, and
returns its result. The module is freed afterwards. No method of a rule table is called, so a
generator may call this.
"""
function with_program(@nospecialize(body), @nospecialize(signature::Type{<:Tuple}), world::UInt)
    start = time_ns()
    graph = call_graph(signature, world)
    start = log_stage("infer", start)
    # An interrupt must not unwind through the code generator or the library.
    return disable_sigint(() -> with_module(body, graph, start))
end

function with_module(@nospecialize(body), graph::CallGraph, start::UInt64)
    native = emit_native(graph)
    try
        log_stage("emit", start)
        return GC.@preserve graph body(annotate_module(graph, native))
    finally
        free_native(native)
    end
end

"The text of the module. Throws if it is not valid."
verified_text(program::Program) = ask(Native.VerifiedText(program.llvm))

# Julia's code generator, and its calling convention. A function with a *specialised signature* takes and returns
# immutable values without boxing them.

is_unboxed(@nospecialize(T)) = isconcretetype(T) && !ismutabletype(T) && Base.allocatedinline(T)

"Whether a specialised signature leaves out an argument of this type."
is_ghost(@nospecialize(T)) = Compiler.isconstType(T) || (is_unboxed(T) && Core.sizeof(T) == 0)

"Whether the code generator can give `instance` a specialised signature."
function allows_specsig(instance::MethodInstance)
    signature, method = instance.specTypes, instance.def::Method
    (signature isa DataType && !Base.isvatuple(signature)) || return false
    method.is_for_opaque_closure && return false
    Compiler.unionall_depth(method.sig) == length(instance.sparam_vals) || return false
    return Compiler.validate_sparams(instance.sparam_vals)
end

"Whether Julia's own machine code for `code` is sure to have a specialised signature."
function has_native_specsig(code::CodeInstance)
    instance, result = code.def::MethodInstance, code.rettype
    (allows_specsig(instance) && !has_constant_result(code)) || return false
    parameters = (instance.specTypes::DataType).parameters
    length(parameters) <= 3 && return true
    is_unboxed(result) && result !== Bool && !Base.issingletontype(result) && return true
    for T in parameters
        is_unboxed(T) && !Base.issingletontype(T) && return true
    end
    return false
end

"The C function that generated code calls for a builtin."
function c_name(builtin::Core.Builtin)
    name = builtin === (===) ? :is : builtin === (<:) ? :issubtype : nameof(builtin)
    return string("jl_f_", name)
end

"The cache owner of this package's `CodeInstance`s, which Julia's dispatch therefore never picks."
struct CodeOwner end

"A `CodeInstance` that is in no cache, and is valid in one world."
function new_code(instance::MethodInstance, @nospecialize(result), world::UInt, source::Union{Nothing, CodeInfo})
    lines = source isa CodeInfo ? source.debuginfo : nothing
    flags, effects, edges = Int32(0), UInt32(0), Core.svec()
    return CodeInstance(
        instance,
        CodeOwner,
        result,
        Any,
        nothing,
        source,
        flags,
        world,
        world,
        effects,
        nothing,
        lines,
        edges,
    )
end

"A body that never returns, for a function of which only the declaration is wanted."
function placeholder_source(inference::SelectiveInference, code::CodeInstance)::CodeInfo
    source = Compiler.codeinfo_for_const(Compiler.NativeInterpreter(inference.world), code.def::MethodInstance, nothing)
    source.code = Any[Core.ReturnNode()]
    source.ssavaluetypes = Any[Union{}]
    source.rettype = code.rettype
    source.min_world = source.max_world = inference.world
    return source
end

const LINE_TABLES_ONLY = Cint(2)

"The output of the code generator, which must be given to `free_native`."
const NativeOutput = Ptr{Cvoid}

"Emits one unoptimised module. `code` has a `CodeInstance` and then its `CodeInfo`, for each function."
function emit_native(code::Vector{Any})::NativeOutput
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
    return ccall(
        :jl_emit_native,
        NativeOutput,
        (Any, Ptr{Cvoid}, Ref{Base.CodegenParams}, Cint),
        code,
        C_NULL,
        parameters,
        false,
    )
end

"Asked to write no output, `jl_dump_native` only frees the module and its context."
function free_native(native::NativeOutput)
    none = C_NULL
    @ccall jl_dump_native(
        native::NativeOutput,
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

"The `LLVMOrcThreadSafeModuleRef`."
emitted_module(native::NativeOutput) = @ccall jl_get_llvm_module(native::NativeOutput)::Ptr{Cvoid}

"The `LLVMValueRef` of the function for `code` with a specialised signature, or null if there is none."
function emitted_function(native::NativeOutput, code::CodeInstance)::Ptr{Cvoid}
    wrapper, specialised = Ref(Int32(0)), Ref(Int32(0))
    @ccall jl_get_function_id(native::NativeOutput, code::Any, wrapper::Ref{Int32}, specialised::Ref{Int32})::Cvoid
    (wrapper[] > 0 && specialised[] > 0) || return C_NULL
    return @ccall jl_get_llvm_function(native::NativeOutput, (specialised[] - 1)::UInt32)::Ptr{Cvoid}
end

# Applies the rule tables to what GPUCompiler has emitted.
#
# The kernel's own interpreter infers the code, and unlike the host's front end it inlines what it likes. So the tables
# are applied afterwards, to the LLVM functions that stayed calls: mathematics and inactive functions get an attribute,
# and an overlay is compiled and takes the function's place. Where a function with an entry has been inlined, and
# ignoring the entry would change the derivative, the derivative is refused.

"The methods whose code was inlined into the functions of a module."
function inlined_methods(compiled::AbstractDict)::Set{Method}
    methods = Set{Method}()
    for entry in values(compiled)
        Compat.add_inlined_methods!(methods, entry.ci)
    end
    return methods
end

"The state of `emit_with_rules`. `compiled` is GPUCompiler's map from method instances to their code and LLVM names."
struct Emitted
    job::CompilerJob
    mod::LLVM.Module
    compiled::AbstractDict
    inlined::Set{Method}
    inference::Frontend.Inference
    # Each function to replace, with the signature of its overlay.
    overlays::Vector{Pair{String, DataType}}
end

"The module of a job with the tables applied, the name of its entry, and its table of objects."
function emit_with_rules(job::CompilerJob)
    GPUCompiler.can_throw(job) &&
        refuse(
            "Use `autodiff` in code that has Julia's runtime.",
            "`autodiff_deferred` cannot be compiled for a target that throws Julia's exceptions.",
        )
    mod, meta = GPUCompiler.compile_unhooked(:llvm, job)
    objects = meta[OBJECT_TABLE]
    emitted = Emitted(
        job,
        mod,
        meta.compiled,
        inlined_methods(meta.compiled),
        Frontend.new_inference(job.world),
        Pair{String, DataType}[],
    )
    name = LLVM.name(meta.entry)
    visit_callees!(emitted, meta.compiled[job.source].ci, MethodInstance[], IdSet{Any}())
    for (replaced, signature) in unique(emitted.overlays)
        source = GPUCompiler.methodinstance(typeof(Overlays.overlay), signature, job.world)
        other, replacement, others = emit_with_rules(CompilerJob(job; source))
        link_with_objects!(mod, objects, other, others)
        replace_function!(LLVM.functions(mod)[replaced], LLVM.functions(mod)[replacement])
    end
    return mod, name, objects
end

function replace_function!(old::LLVM.Function, new::LLVM.Function)
    LLVM.function_type(old) == LLVM.function_type(new) ||
        refuse("Write it with real functions.", "On a device no derivative is known for ", LLVM.name(old), ".")
    for use in LLVM.uses(old)
        call = LLVM.user(use)
        call isa LLVM.CallInst && LLVM.callconv!(call, LLVM.callconv(new))
    end
    return LLVM.replace_uses!(old, new)
end

"""
Applies the tables to all that `code` calls, by a depth-first walk of its inference edges, which include inlined
callees. `callers` is the current call stack, for error messages.
"""
function visit_callees!(emitted::Emitted, code::CodeInstance, callers::Vector{MethodInstance}, seen::IdSet{Any})
    own = Compat.method_instance(code)
    is_original = own.specTypes <: Tuple{typeof(Overlays.original), Vararg}
    push!(callers, own)
    for edge in code.edges
        (edge isa Union{CodeInstance, MethodInstance} && !(edge in seen)) || continue
        push!(seen, edge)
        instance = Compat.method_instance(edge)
        if edge isa CodeInstance &&
                instance.specTypes <: Tuple{Type, Vararg} &&
                Frontend.is_inactive_type(emitted.inference, edge.rettype)
            check_inactive_types(emitted.inference, edge.rettype, map(frame, reverse(callers[2:end])))
        end
        is_plain = is_original || !apply_tables!(emitted, instance, callers)
        is_plain && edge isa CodeInstance && visit_callees!(emitted, edge, callers, seen)
    end
    return pop!(callers)
end

"Throws if a `T` has floats in a part that is declared with `inactive_type`."
function check_inactive_types(
    inference::Frontend.Inference,
    @nospecialize(T),
    frames::Vector{String},
    seen::IdSet{Any} = IdSet{Any}(),
)
    (T isa DataType && isconcretetype(T) && Layouts.holds_floats(T) && !(T in seen)) || return nothing
    push!(seen, T)
    if Frontend.is_inactive_type(inference, T)
        hint = "Create it outside the differentiated function, and pass it as `Const`."
        throw(EnzymeRSError("`$T` is declared an inactive type, which a device cannot honour."; hint, frames))
    end
    for part in (T <: Union{Ptr, Core.LLVMPtr} ? (T.parameters[1],) : fieldtypes(T))
        check_inactive_types(inference, part, frames, seen)
    end
    return nothing
end

"The LLVM functions that a call of `instance` may have become."
function functions_of(emitted::Emitted, instance::MethodInstance)::Vector{LLVM.Function}
    names = [
        GPUCompiler.safe_name(entry.specfunc)
        for (compiled, entry) in emitted.compiled
        if compiled.def === instance.def && instance.specTypes <: compiled.specTypes && entry.specfunc !== nothing
    ]
    return [LLVM.functions(emitted.mod)[name] for name in names if haskey(LLVM.functions(emitted.mod), name)]
end

mark!(f::LLVM.Function, key::String, value::String = "") = push!(
    LLVM.function_attributes(f),
    LLVM.StringAttribute(key, value),
)

"The method of a table that applies to a call, or `nothing`."
function table_method(table::Function, signature::DataType, world::UInt)::Union{Nothing, Method}
    found = Compat.matches(Frontend.prepend(table, signature), world)
    return isempty(found) ? nothing : found[1].method
end

"""
Applies the table entry for `instance`, if any. Returns true if the body of `instance` will not be differentiated, so
that its callees need no visit.
"""
function apply_tables!(emitted::Emitted, instance::MethodInstance, callers::Vector{MethodInstance})::Bool
    signature, method, world = instance.specTypes, instance.def, emitted.job.world
    (signature isa DataType && method isa Method) || return false
    kind = Frontend.call_kind(signature, world)
    kind in (:none, :undecided) && return false
    functions = functions_of(emitted, instance)
    is_inlined = method in emitted.inlined || isempty(functions) && !Compat.is_declared_noinline(method)
    has_floats = any(Layouts.holds_floats, signature.parameters)
    function fail(what::String, hint::String)
        frames = [frame(instance); map(frame, reverse(callers[2:end]))]
        throw(EnzymeRSError("`$(method.name)` $what"; hint, frames))
    end

    if kind === :rule
        has_floats &&
            fail("has a custom rule, which a device cannot run.", "Call a function without a rule in the kernel.")
        return false
    elseif kind === :marker
        return apply_marker!(functions, signature)
    elseif kind === :overlay
        return apply_overlay!(emitted, instance, functions, is_inlined, fail)
    elseif kind === :math
        name = Base.infer_return_type(Overlays.math_name, signature; world).parameters[1]
        foreach(f -> mark!(f, "enzyme_math", String(name)), functions)
    else
        foreach(f -> mark!(f, "enzyme_inactive"), functions)
        if kind === :inactive && is_inlined && has_floats
            # This package's own entries may be inlined: those functions return integers, or the core refuses their
            # code.
            rule = table_method(EnzymeRules.inactive, Frontend.without_keywords(signature), world)
            rule !== nothing && Base.moduleroot(rule.module) === EnzymeRS ||
                fail(
                    "is declared inactive, but the kernel's compiler has inlined it.",
                    "Define it with `@noinline`, or pass it `ignore_derivatives(x)`.",
                )
        end
    end
    return !is_inlined
end

"Turns `cut` and `graft` into the markers that the core knows."
function apply_marker!(functions::Vector{LLVM.Function}, signature::DataType)::Bool
    F = signature.parameters[1]
    F === typeof(Overlays.original) && return false
    for f in functions
        empty!(f)
        LLVM.linkage!(f, LLVM.API.LLVMExternalLinkage)
        LLVM.name!(f, "enzymers.$(nameof(F.instance)).$(LLVM.name(f))")
    end
    return true
end

"""
Queues the overlay of `instance` to replace its LLVM `functions`, if it is a method of Base or has an
`essential_overlay`. Any other is differentiated through its own code. Returns what `apply_tables!` does.
"""
function apply_overlay!(
    emitted::Emitted,
    instance::MethodInstance,
    functions::Vector{LLVM.Function},
    is_inlined::Bool,
    fail::Function,
)::Bool
    signature = instance.specTypes::DataType
    if signature.parameters[1] === typeof(ignore_derivatives)
        T = signature.parameters[2]
        isbitstype(T) ||
            !Layouts.holds_floats(T) ||
            fail("is given a mutable value, which a device cannot detach.", "Apply it to the elements.")
        return true
    end
    is_essential = table_method(Overlays.essential_overlay, signature, emitted.job.world) !== nothing
    if is_inlined
        is_essential &&
            fail(
                "needs a special derivative, but the kernel's compiler has inlined it.",
                "Write `@noinline` before the call, or write it with real functions.",
            )
        return false
    end
    (is_essential || Base.moduleroot(instance.def.module) === Base) || return false
    foreach(f -> push!(emitted.overlays, LLVM.name(f) => signature), functions)
    return true
end

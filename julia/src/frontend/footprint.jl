# Finds what an inactive call may do to objects that hold floats. `inactive.jl` uses the answer to decide whether the
# call must be watched, or differentiated after all.
#
# This is a flow-insensitive mod/ref analysis by types, on Julia's optimised IR of the callee and of all that it calls.
# An object is *new* if the function being scanned has allocated it, and *old* otherwise. Only writes to old objects
# count. An unknown callee may write anything, but calls on a path to a throw are ignored.

"The analysis gives up after this many functions, and assumes that the call may write anything."
const MAX_FOOTPRINT_FUNCTIONS = 300

"The result of the analysis for one call. `seen` and `pending` are its worklist of callees."
mutable struct Footprint
    # Whether the call may write to an old object with floats.
    writes::Bool
    # Whether all callees are known, so that the call reaches only its arguments and `globals`.
    is_complete::Bool
    # What it may change if it does output, or anything else that a replay must not repeat.
    effects::Union{Nothing, Reach}
    # The globals with mutable floats that the call uses: the object for a constant, and a `GlobalRef` for a variable.
    const globals::IdSet{Any}
    # The same for those without floats, and the function `task_local_storage` for that storage.
    const hidden::IdSet{Any}
    const seen::IdSet{CodeInstance}
    const pending::Vector{CodeInstance}
end

Footprint() = Footprint(false, true, nothing, IdSet{Any}(), IdSet{Any}(), IdSet{CodeInstance}(), CodeInstance[])

function inferred_ir(inference::Inference, code::CodeInstance)::IRCode
    return Compat.editable_ir(Compat.selective_source(inference, code), code.def::MethodInstance)
end

Base.@nospecializeinfer function footprint(
    inference::Inference,
    @nospecialize(target::Union{Nothing, MethodInstance}),
)::Footprint
    found = Footprint()
    add_callee!(found, inference, target)
    while !isempty(found.pending)
        code = pop!(found.pending)
        ir, method = inferred_ir(inference, code), (code.def::MethodInstance).def::Method
        cold, wrote = cold_blocks(ir), found.writes
        for (number, block) in enumerate(ir.cfg.blocks), index in block.stmts
            add_statement!(found, inference, ir, ir.stmts.stmt[index], cold[number])
            cold[number] || add_effects!(found, ir, index, method)
        end
        is_effect_free(code) && (found.writes = wrote)
    end
    found.effects === nothing || isempty(found.hidden) || (found.effects = WRITES_GLOBALS)
    return found
end

function add_effects!(found::Footprint, ir::IRCode, index::Int, method::Method)
    current = ir.stmts.stmt[index]
    foreach(value -> add_hidden!(found.hidden, ir, value), Any[current, Compat.used_values(current)...])
    uses_task_storage(ir, current) && push!(found.hidden, task_local_storage)
    is_call_of(ir, current, Any[setglobal!, modifyglobal!, swapglobal!]) && (found.effects = WRITES_GLOBALS)
    found.effects === nothing && has_effects(ir, index, method) && (found.effects = WRITES_ARGUMENTS)
    return nothing
end

function add_unknown!(found::Footprint)
    found.writes, found.is_complete, found.effects = true, false, WRITES_GLOBALS
    return found
end

Base.@nospecializeinfer function add_callee!(
    found::Footprint,
    inference::Inference,
    @nospecialize(target::Union{Nothing, MethodInstance}),
)
    code = target === nothing ? nothing : infer(inference, target)
    (code === nothing || length(found.seen) > MAX_FOOTPRINT_FUNCTIONS) && return add_unknown!(found)
    # Code without effects matters only for a global that it returns, or for one of the user's that it reads.
    may_use_global = !touches_only_arguments(code) &&
        (has_mutable_floats(code.rettype) || !is_library((target.def::Method).module))
    (is_effect_free(code) && !may_use_global || code in found.seen) && return nothing
    push!(found.seen, code)
    push!(found.pending, code)
    return nothing
end

function add_global!(found::Footprint, ir::IRCode, @nospecialize(value))
    value isa Union{SSAValue, Argument, Expr} && return nothing
    T = inferred_value(ir, value)
    has_mutable_floats(type_of(ir, value)) || return nothing
    if T isa Core.Const
        push!(found.globals, T.val)
    elseif value isa GlobalRef && !is_standard_stream(value)
        push!(found.globals, value)
    end
    return nothing
end

"Whether `value` may be an object with floats that is older than the function."
is_old_with_floats(ir::IRCode, @nospecialize(value)) = !is_new(ir, value, BitSet())

"Whether all the floats that `value` reaches are in objects that the function has allocated, or are immutable."
function is_new(ir::IRCode, @nospecialize(value), seen::BitSet)::Bool
    T = type_of(ir, value)
    has_mutable_floats(T) || return true
    defined = definition(ir, value)
    # An argument or a constant is old, except for the shared empty `Memory`, which has no elements to write.
    defined === nothing && return (object = constant_value(ir, value); object isa Memory && isempty(object))
    in!(value.id, seen) && return true
    defined isa PiNode && return is_new(ir, defined.val, seen)
    defined isa PhiNode &&
        return all(
            i -> !isassigned(defined.values, i) || is_new(ir, defined.values[i], seen),
            eachindex(defined.values),
        )
    if Meta.isexpr(defined, :new)
        # A pointer field of a new mutable struct may later be set to an old object.
        ismutabletype(T) && !(T <: Array) && return is_flat_struct(T)
        return all(field -> is_new(ir, field, seen), defined.args[2:end])
    end
    is_call_of(ir, defined, Any[Core.memorynew]) && return isconcretetype(T) && is_flat(eltype(T))
    return is_call_of(ir, defined, Any[Core.memoryrefnew, getfield]) && is_new(ir, defined.args[2], seen)
end

function constant_value(ir::IRCode, @nospecialize(value))
    T = inferred_value(ir, value)
    return T isa Core.Const ? T.val : nothing
end

is_flat_struct(@nospecialize(T)) = isconcretetype(T) && all(is_flat, fieldtypes(T))

function add_statement!(found::Footprint, inference::Inference, ir::IRCode, @nospecialize(current), is_cold::Bool)
    current isa GlobalRef && return add_global!(found, ir, current)
    for value in Compat.used_values(current)
        Meta.isexpr(current, (:invoke, :foreigncall)) && value === current.args[1] && continue
        add_global!(found, ir, value)
    end
    current isa Expr || return nothing
    is_old(@nospecialize(value)) = is_old_with_floats(ir, value)
    if current.head === :foreigncall
        call = ForeignCall(current)
        found.writes |= any(is_old, call.arguments) || any(is_old, call.roots)
    elseif current.head === :gc_preserve_begin
        # An object is preserved because a raw pointer to it is used, which may write to it.
        found.writes |= any(is_old, current.args)
    elseif current.head in (:call, :invoke, :invoke_modify)
        arguments = current.head === :call ? current.args : current.args[2:end]
        f = constant(ir, arguments[1])
        if f isa Core.Builtin && !is_among(f, CALLING_BUILTINS)
            found.writes |= is_writing_builtin(f) && is_old(arguments[2])
        elseif !is_cold && !is_harmless_call(inference, ir, arguments)
            target = current.head === :invoke ? current.args[1] : nothing
            add_callee!(found, inference, target === nothing ? nothing : method_instance(target))
        end
    end
    return nothing
end

"Builtins that call a function which they are passed."
const CALLING_BUILTINS = Any[
    Compat._apply_iterate,
    Core.invoke,
    Core.invokelatest,
    Core.invoke_in_world,
    Compat._call_in_world_total,
]

is_writing_builtin(f::Core.Builtin) = f isa Core.IntrinsicFunction ?
    f === Core.Intrinsics.pointerset :
    endswith(String(nameof(f)), '!')

"Whether a call runs only Julia's library, on data without floats or to make text."
function is_harmless_call(inference::Inference, ir::IRCode, arguments::Vector{Any})
    signature = signature_of(ir, arguments)
    signature === nothing && return true
    signature = with_known_streams(ir, signature, arguments)
    is_listed_call = without_keywords(signature).parameters[1] <: LibraryFunction
    all(T -> is_library_data(T, !is_listed_call), signature.parameters) || return false
    return !has_foreign_method(signature, inference.world)
end

# Decides what a boxed call does, from the function that it calls. Each outcome has a method for a
# `BoxedSite`, and one in `recorded.jl` for a `RecordedSite`.

const SPECIALISED_BUILTINS = Any[
    getfield,
    setfield!,
    swapfield!,
    typeassert,
    Core.ifelse,
    invoke,
    Core.memorynew,
    Core.memoryrefnew,
    Core.memoryrefget,
    Core.memoryrefset!,
]

function generic_call(site::CallSite, tape::Tape, operands::Operands)
    f = operands[1]
    f isa Core.Builtin && return builtin_call(site, tape, operands)
    f isa Refusal && refuse(boxed(site), f.hint, f.message)
    f isa Primitive && return run_primitive(f, site, tape, operands)
    f === read_global && return read_global_call(site, tape, operands)
    f === write_global! && return write_global_call(site, tape, operands)
    f === call_observed && return observe(operands[2], site, tape, operands)
    f === call_watched && return watched_call(operands[2], site, tape, operands)
    f === call_inactive && return constant_result(site, tape, run_primal(tail_call(operands, 2)))
    (f === update_global! || f isa RuleMarker) &&
        return rearranged(generic_call, o -> tail_call(o, 2), site, tape, operands)
    return compiled_call(site, tape, method_apply(boxed(site), operands), operands)
end

function method_apply(site::BoxedSite, operands::Operands)
    seen = @atomic site.seen
    apply = seen_apply(seen, operands.values)
    apply === nothing || return apply
    # Such a call throws, and compiling it would only come back here.
    lacks_code(operands.values) && run_primal(operands)
    apply = specialised((_, _) -> false, operands)
    @atomic site.seen = with_seen_call(seen, operands.values, apply)
    return apply
end

function call_by_types(site::CallSite, tape::Tape, operands::Operands)
    return compiled_call(site, tape, specialised((_, _) -> false, operands), operands)
end

"Makes a `T` from the operands after the first."
function construct_call(site::CallSite, tape::Tape, T::DataType, operands::Operands)
    constructor = (Construct{T}::DataType).instance
    return rearranged(call_by_types, Fields(constructor), site, tape, operands)
end

struct Fields
    constructor::Any
end

(fields::Fields)(operands::Operands) = tail_call(operands, 2, fields.constructor)

"A call of the function `name` of Julia's runtime."
function runtime_call(site::CallSite, tape::Tape, name::String, operands::Operands)
    name == "jl_new_structv" && return construct_call(site, tape, operands[1], operands)
    name == "jl_f_intrinsic_call" && refuse_builtin(boxed(site), "an intrinsic")
    stem = Symbol(chopprefix(name, "jl_f_"))
    symbol = isdefined(Core, stem) ? stem : Symbol(stem, "!")
    isdefined(Core, symbol) || refuse_builtin(boxed(site), name)
    return rearranged(builtin_call, o -> tail_call(o, 1, getglobal(Core, symbol)), site, tape, operands)
end

function builtin_call(site::CallSite, tape::Tape, operands::Operands)
    f = operands[1]
    f === Core._apply_iterate && return splat_call(site, tape, operands)
    (f === getglobal || f === getfield && operands[2] isa Module) && return read_global_call(site, tape, operands)
    f === setglobal! && return write_global_call(site, tape, operands)
    if f === Core.invokelatest || f === Core.invoke_in_world
        world, start = f === Core.invokelatest ? (Base.get_world_counter(), 2) : (operands[2]::UInt, 3)
        call = (arguments...) -> Core.invoke_in_world(world, generic_call, arguments...)
        return rearranged(call, o -> tail_call(o, start), site, tape, operands)
    end
    f === Core.compilerbarrier && return selected(boxes -> boxes[3], site, operands)
    f === Core._svec_ref && return selected(boxes -> boxes[2][operands[3]], site, operands)
    f === Core.svec && return selected(boxes -> Core.svec(boxes[2:end]...), site, operands)
    f === Core._expr && return selected(boxes -> Core._expr(boxes[2:end]...), site, operands)
    f === Core.apply_type && check_type_parameters(site, tape, operands)
    f === throw && run_primitive(Primitive{:will_throw}(), site, tape, operands)
    if f === getfield && operands[2] isa Task && operands[3] === :result
        return run_primitive(Primitive{:task_result}(), site, tape, operands)
    elseif f === getfield && operands[2] isa Union{WeakRef, ValueError}
        return run_primitive(Primitive{:read_field}(), site, tape, operands)
    elseif f === setfield! && operands[2] isa WeakRef
        return run_primitive(Primitive{:write_field}(), site, tape, operands)
    end
    is_inactive_builtin(operands) && return constant_result(site, tape, run_primal(operands))
    f === getfield && return getfield_call(site, tape, operands)
    # A tuple that holds a type has no concrete type that inference could find.
    f === tuple && return construct_call(site, tape, typeof(Tuple(operands.values[2:end])), operands)
    return compiled_call(site, tape, specialised_builtin(boxed(site), operands), operands)
end

function check_type_parameters(site::CallSite, tape::Tape, operands::Operands)
    for i in 3:length(operands)
        require_constant(site, tape, TYPE_PARAMETER, shadows_at(operands, i))
    end
    return nothing
end

function is_inactive_builtin(operands::Operands)
    f = operands[1]
    any(other -> other === f, INSPECTING_BUILTINS) && return true
    (f === Core.finalizer || f === Core._compute_sparams) && return true
    # These run other code, which may read active globals.
    (f === invoke || f === Core.invoke_in_world) && return false
    return !any(value -> holds_floats(typeof(value)), operands.values)
end

function specialised_builtin(site::BoxedSite, operands::Operands)
    f = operands[1]
    f isa Core.IntrinsicFunction || any(other -> other === f, SPECIALISED_BUILTINS) || refuse_builtin(site, f)
    # The code generator needs field names, orderings and bounds flags as constants.
    is_data = f === invoke || f === Core.ifelse || f === typeassert
    is_field = f === setfield! || f === swapfield!
    is_known(i, value) = i == 1 || !is_data && (value isa Union{Symbol, Bool} || is_field && i == 3)
    return specialised(is_known, operands)
end

function refuse_builtin(site::BoxedSite, @nospecialize(name))
    return refuse(
        site,
        "Make the types at this call inferable, or give the function around it a rule.",
        "`",
        name,
        "` is called on values whose types are not known, and has no derivative then.",
    )
end

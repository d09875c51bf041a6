# Decides what a boxed call does, from the function that it calls.

"The builtins whose derivative is compiled on demand for the operands' types."
const SPECIALISED_BUILTINS = Any[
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

"The primitives that never look into the shadow of an array, which may so be deferred."
const BoxMover = Union{map(
    name -> Primitive{name},
    (
        :new_task,
        :start_task,
        :join_task,
        :task_result,
        :sync_tasks,
        :put_task,
        :wake,
        :wait,
        :atomic,
        :read_field,
        :will_throw,
    ),
)...}

"Runs any boxed call, and returns its result followed by the result's shadows."
function generic_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    f = operands[1]
    f isa Core.Builtin && return builtin_call(site, tape, operands)
    f isa Refusal && refuse(site, f)
    f isa Primitive && !(f isa BoxMover) && complete_shadows!(tape)
    f isa Primitive && return primitive_call(f, site, tape, operands)
    f === read_global && return read_global_call(site, tape, operands)
    f === write_global! && return write_global_call(tape, operands)
    f === call_observed && return observe(operands[2], site, tape, operands)
    f === call_watched && complete_shadows!(tape, operands.values)
    f === call_watched && return call_rarely(watched_call, operands[2], site, tape, operands)
    f === call_inactive && return constant_result(site, tape, run_marked(operands))
    (f === update_global! || f isa RuleMarker) && return generic_call(site, tape, tail_call(operands, 2))
    isempty(tape.shared.second_names) || call_rarely(announce_dispatched_writes, site, tape, operands)
    isempty(tape.shared.watched) || return call_rarely(call_beside_watched, site, tape, operands)::Core.SimpleVector
    return method_call(site, tape, operands)
end

"""
    primitive_call(primitive, site, tape, operands)

Does what `primitive` stands for, repeats it on the shadows, and gives the result and its shadows. `operands[1]` is the
primitive. One method serves every mode, if it works on shadows only as `propagation.jl` describes.
"""
function primitive_call end

"Makes a `T` from the operands after the first."
function construct_call(site::BoxedSite, tape::Tape, T::DataType, operands::Operands)
    call = tail_call(operands, 2, (Construct{T}::DataType).instance)
    return compiled_call(site, tape, specialised((_, _) -> false, call), call)
end

"The builtin function that the C function `name` of Julia's runtime implements, or `nothing`."
function builtin_named(name::String)::Union{Nothing, Core.Builtin}
    stem = Symbol(chopprefix(name, "jl_f_"))
    symbol = isdefined(Core, stem) ? stem : Symbol(stem, "!")
    return isdefined(Core, symbol) && getglobal(Core, symbol) isa Core.Builtin ? getglobal(Core, symbol) : nothing
end

"A call of the C function `name` of Julia's runtime, which is not a builtin."
function runtime_call(site::BoxedSite, tape::Tape, name::String, operands::Operands)
    name == "jl_new_structv" && return construct_call(site, tape, operands[1], operands)
    return refuse_builtin(site, name == "jl_f_intrinsic_call" ? "an intrinsic" : name)
end

function builtin_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    f = operands[1]
    f === getfield && return getfield_call(site, tape, flattened(tail_call(operands, 2)))
    f === Compat._apply_iterate && return splat_call(site, tape, operands)
    f === getglobal && return read_global_call(site, tape, operands)
    f === setglobal! && return write_global_call(tape, operands)
    if f === Core.invokelatest || f === Core.invoke_in_world
        world, start = f === Core.invokelatest ? (Base.get_world_counter(), 2) : (operands[2]::UInt, 3)
        return Core.invoke_in_world(world, generic_call, site, tape, tail_call(operands, start))
    end
    f === Core.compilerbarrier && return operand_at(operands, 3)
    f === Compat._svec_ref && return selected(boxes -> boxes[2][operands[3]], tape, operands)
    f === Core.svec && return selected(boxes -> Core.svec(boxes[2:end]...), tape, operands)
    f === Compat._expr && return selected(boxes -> Compat._expr(boxes[2:end]...), tape, operands)
    f === Core.apply_type && check_type_parameters(site, tape, operands)
    f === throw && primitive_call(Primitive{:will_throw}(), site, tape, operands)
    f === setfield! && operands[2] isa WeakRef && return primitive_call(Primitive{:write_field}(), site, tape, operands)
    is_inactive_builtin(operands) && return constant_result(site, tape, run_primal(operands))
    f === invoke && (result = invoke_for_any_length(site, tape, operands)) !== nothing && return result
    f === tuple && return tuple_call(site, tape, operands)
    return compiled_call(site, tape, specialised_builtin(site, operands), operands)
end

function check_type_parameters(site::BoxedSite, tape::Tape, operands::Operands)
    for i in 3:length(operands)
        require_constant_operand(site, tape, TYPE_PARAMETER, operands, i)
    end
    return nothing
end

"Whether the call of a builtin needs no derivative, so that its result is a constant."
function is_inactive_builtin(operands::Operands)
    f = operands[1]
    is_among(f, INSPECTING_BUILTINS) && return true
    (f === Core.finalizer || f === Compat._compute_sparams) && return true
    # These run other code, which may read active globals.
    (f === invoke || f === Core.invoke_in_world) && return false
    return !any(value_holds_floats, operands.values)
end

"The `Apply` that calls a builtin on these operands."
function specialised_builtin(site::BoxedSite, operands::Operands)
    f = operands[1]
    f isa Core.IntrinsicFunction || is_among(f, SPECIALISED_BUILTINS) || refuse_builtin(site, f)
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

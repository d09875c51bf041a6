# Julia's builtin functions, where the types of their arguments are known only at run time.
# Most become ordinary code once those types, and a few values, are known.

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

"These return no float that has a derivative, and store none."
const INACTIVE_BUILTINS = Any[
    isa,
    typeof,
    ===,
    <:,
    nfields,
    fieldtype,
    isdefined,
    applicable,
    throw,
    Core.sizeof,
    Core.apply_type,
    Core.finalizer,
    Core._expr,
    Core.current_scope,
    Core.memoryref_isassigned,
    Core.memoryrefoffset,
    Core.isdefinedglobal,
    Core._typevar,
    Core.donotdelete,
]

"Makes a `T` from the operands after the first."
function construct_call(site::BoxedSite, tape::Tape, T::DataType, operands::Operands)
    fields = tail_call(operands, 2, Construct{T}())
    return compiled_call(site, tape, specialised((_, _) -> false, fields), fields)
end

"A call of the function `name` of Julia's runtime."
function runtime_call(
    site::BoxedSite,
    tape::Tape,
    name::String,
    operands::Operands,
)::Core.SimpleVector
    if name == "jl_new_structv"
        return construct_call(site, tape, operands[1], operands)
    elseif name == "jl_f_intrinsic_call"
        return refuse_builtin(site, "an intrinsic")
    end
    startswith(name, "jl_f_") || return refuse_builtin(site, name)
    stem = Symbol(name[6:end])
    stem = isdefined(Core, stem) ? stem : Symbol(stem, "!")
    isdefined(Core, stem) || return refuse_builtin(site, name)
    return builtin_call(site, tape, tail_call(operands, 1, getglobal(Core, stem)))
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

function builtin_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    f = operands[1]
    f === Core._apply_iterate && return splat_call(site, tape, operands)
    f === getglobal && return read_global_call(site, tape, operands)
    f === getfield &&
        operands[2] isa Module &&
        return read_global_call(site, tape, operands)
    f === setglobal! && return write_global_call(site, tape, operands)
    f === Core.invokelatest &&
        return invokelatest(generic_call, site, tape, tail_call(operands, 2))
    f === Core.invoke_in_world &&
        return Core.invoke_in_world(
            operands[2],
            generic_call,
            site,
            tape,
            tail_call(operands, 3),
        )
    f === Core.compilerbarrier && return each_operand(boxes -> boxes[3], operands)
    f === Core._svec_ref && return each_operand(boxes -> boxes[2][operands[3]], operands)
    f === Core.svec && return each_operand(boxes -> Core.svec(boxes[2:end]...), operands)
    f === throw && primitive_call(Primitive{:will_throw}(), site, tape, operands)
    if f === getfield && operands[2] isa Task && operands[3] === :result
        return primitive_call(Primitive{:task_result}(), site, tape, operands)
    elseif f === getfield && operands[2] isa Union{WeakRef, ValueError}
        return primitive_call(Primitive{:read_field}(), site, tape, operands)
    elseif f === setfield! && operands[2] isa WeakRef
        return primitive_call(Primitive{:write_field}(), site, tape, operands)
    end
    is_inactive_builtin(operands) &&
        return constant_result(site, tape, run_primal(operands))
    f === getfield && return getfield_call(site, tape, operands)
    # A tuple that holds a type has no concrete type that inference could find.
    f === tuple &&
        return construct_call(site, tape, typeof(Tuple(operands.values[2:end])), operands)
    return compiled_call(site, tape, specialised_builtin(site, operands), operands)
end

function is_inactive_builtin(operands::Operands)
    f = operands[1]
    any(other -> other === f, INACTIVE_BUILTINS) && return true
    # These run other code, which may read active globals.
    (f === invoke || f === Core.invoke_in_world) && return false
    return !any(value -> holds_floats(typeof(value)), operands.values)
end

function specialised_builtin(site::BoxedSite, operands::Operands)
    f = operands[1]
    f isa Core.IntrinsicFunction ||
        any(other -> other === f, SPECIALISED_BUILTINS) ||
        refuse_builtin(site, f)
    # The code generator needs field names, orderings and bounds flags as constants.
    is_data = f === invoke || f === Core.ifelse || f === typeassert
    is_field = f === setfield! || f === swapfield!
    is_known(i, value) = i == 1 ||
        !is_data && (value isa Union{Symbol, Bool} || is_field && i == 3)
    return specialised(is_known, operands)
end

"A result that is the same selection from the values and from each lane."
function each_operand(select::F, operands::Operands) where {F}
    return Core.svec(
        select(operands.values),
        Any[select(lane) for lane in operands.lanes]...
    )
end

function getfield_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    object, name = operands[2], operands[3]
    y = getfield(object, operands.values[3:end]...)
    holds_floats(typeof(y)) || return constant_result(site, tape, y)
    index = name isa Symbol ? Base.fieldindex(typeof(object), name) : name::Int
    # Only floats that are copied out of the object need their adjoints added back.
    if is_pointer_field(typeof(object), index) || !has_inline_floats(typeof(y))
        return each_operand(boxes -> getfield(boxes[2], index), operands)
    end
    return compiled_call(site, tape, specialised((i, _) -> i > 2, operands), operands)
end

"The elements of a collection, each in a box."
function boxed_elements(collection)
    elements = Any[]
    for element in collection
        push!(elements, element)
    end
    return elements
end

@generated function boxed_elements(collection::Union{Tuple, NamedTuple})
    pushes = (
        :(push!(elements, getfield(collection, $i)))
        for i in 1:fieldcount(collection)
    )
    return Expr(:block, :(elements = Any[]), pushes..., :(return elements))
end

"`Core._apply_iterate(iterate, f, collections...)`"
function splat_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    lists = Vector{Any}[
        Any[boxes[3]]
        for boxes in BoxList[operands.values, operands.lanes...]
    ]
    for i in 4:length(operands)
        parts = if operands[i] isa Union{Vector{Any}, Core.SimpleVector}
            each_operand(boxes -> boxes[i], operands)
        elseif holds_floats(typeof(operands[i]))
            generic_call(site, tape, pick(operands, Any[boxed_elements, i]))
        else
            constant_result(site, tape, Any[operands[i]...])
        end
        for (list, part) in zip(lists, parts)
            append!(list, part)
        end
    end
    boxes = BoxList[copyto!(BoxList(undef, length(list)), list) for list in lists]
    return generic_call(site, tape, Operands(boxes[1], boxes[2:end]))
end

function read_global_call(
    site::BoxedSite,
    tape::Tape,
    operands::Operands,
)::Core.SimpleVector
    y = getglobal(operands[2]::Module, operands[3]::Symbol)
    assigned = recall(tape.shared, GlobalRef(operands[2], operands[3]))
    return assigned !== nothing && assigned[1] === y ?
        assigned :
        constant_result(site, tape, y)
end

function write_global_call(::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    setglobal!(operands[2]::Module, operands[3]::Symbol, operands[4])
    variable = GlobalRef(operands[2], operands[3])
    return remember!(tape.shared, variable, each_operand(boxes -> boxes[4], operands))
end

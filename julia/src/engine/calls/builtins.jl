# What `dispatch.jl` makes of builtin functions, outside split forward mode.

boxed(site::BoxedSite) = site
run_primitive(f::Primitive, site::BoxedSite, tape::Tape, operands::Operands) = primitive_call(f, site, tape, operands)
selected(select::F, ::BoxedSite, operands::Operands) where {F} = each_operand(select, operands)

"Makes the call with `rearrange(operands)`."
function rearranged(
    call::C,
    rearrange::R,
    site::BoxedSite,
    tape::Tape,
    operands::Operands,
)::Core.SimpleVector where {C, R}
    return call(site, tape, rearrange(operands))
end

"A result that is the same selection from the values and from each lane."
function each_operand(select::F, operands::Operands) where {F}
    return Core.svec(select(operands.values), Any[select(lane) for lane in operands.lanes]...)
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
    pushes = (:(push!(elements, getfield(collection, $i))) for i in 1:fieldcount(collection))
    return Expr(:block, :(elements = Any[]), pushes..., :(return elements))
end

"`Core._apply_iterate(iterate, f, collections...)`"
function splat_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    lists = Vector{Any}[Any[boxes[3]] for boxes in BoxList[operands.values, operands.lanes...]]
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

function read_global_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    y = getglobal(operands[2]::Module, operands[3]::Symbol)
    assigned = recall(tape.shared, GlobalRef(operands[2], operands[3]))
    return assigned !== nothing && assigned[1] === y ? assigned : constant_result(site, tape, y)
end

function write_global_call(::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    setglobal!(operands[2]::Module, operands[3]::Symbol, operands[4])
    variable = GlobalRef(operands[2], operands[3])
    return remember!(tape.shared, variable, each_operand(boxes -> boxes[4], operands))
end

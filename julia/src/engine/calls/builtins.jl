# Builtin functions that only select or rearrange boxes, and so need no compiled derivative.

function getfield_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    object, name = operands[2], operands[3]
    object isa Module && return read_global_call(site, tape, operands)
    object isa Task && name === :result && return primitive_call(Primitive{:task_result}(), site, tape, operands)
    object isa Union{WeakRef, ValueError} && return primitive_call(Primitive{:read_field}(), site, tape, operands)
    y = length(operands) == 3 ? getfield(object, name) : run_primal(operands)
    value_holds_floats(y) && value_holds_floats(object) || return constant_result(site, tape, y)
    index = name isa Symbol ? Base.fieldindex(typeof(object), name) : name::Int
    # Only floats that are copied out of the object need their adjoints added back.
    if is_pointer_field(typeof(object), index) || !has_inline_floats(typeof(y)) || site.mode !== :split
        return lanewise(lane -> getfield(lane[2], index), tape, operands, y)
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

"""
Splats a collection into a call that is being built. `lists` has the call's values and then each lane, and `collections`
has the collection and then its shadows.
"""
function append_elements!(lists::Vector{Vector{Any}}, collections::Core.SimpleVector)
    count = length(collections[1])::Int
    for (list, collection) in zip(lists, collections)
        collection isa Placeholder ?
            foreach(k -> push!(list, Placeholder(collection.index, k)), 1:count) :
            append!(list, collection)
    end
    return lists
end

Operands(lists::Vector{Vector{Any}}) = Operands(box_list(lists[1]), BoxList[box_list(list) for list in lists[2:end]])

"`Core._apply_iterate(iterate, f, collections...)`"
function splat_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    lists = Vector{Any}[Any[boxes[3]] for boxes in BoxList[operands.values, operands.lanes...]]
    for i in 4:length(operands)
        collections = if operands[i] isa Union{Vector{Any}, Core.SimpleVector}
            operand_at(operands, i)
        elseif value_holds_floats(operands[i])
            generic_call(site, tape, pick(operands, Any[boxed_elements, i]))
        else
            constant_result(site, tape, Any[operands[i]...])
        end
        append_elements!(lists, collections)
    end
    return generic_call(site, tape, Operands(lists))
end

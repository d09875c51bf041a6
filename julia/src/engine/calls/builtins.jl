# Builtin functions that only select, copy or rearrange values, and so need no compiled derivative.

"`getfield`. `all` does not include the builtin itself."
function getfield_call(site::BoxedSite, tape::Tape, all::Core.SimpleVector)::Core.SimpleVector
    count, object, name = operand_count(site, all), box_at(all, 1), box_at(all, 2)
    operands() = Operands(all, count, getfield)
    object isa Module && return read_global_call(site, tape, operands())
    object isa Task && name === :result && return primitive_call(Primitive{:task_result}(), site, tape, operands())
    object isa Union{WeakRef, ValueError} && return primitive_call(Primitive{:read_field}(), site, tape, operands())
    y = count == 2 || count == 3 && box_at(all, 3) isa Bool ? getfield(object, name) : run_primal(operands())
    value_holds_floats(object) || return constant_result(site, tape, y)
    index = name isa Symbol ? Base.fieldindex(typeof(object), name) : name::Int
    return field_result(site, tape, all, index, y)
end

"`y`, which is field `index` of the first operand in `all`, and its shadows."
Base.@nospecializeinfer function field_result(
    site::BoxedSite,
    tape::Tape,
    all::Core.SimpleVector,
    index::Int,
    @nospecialize(y),
)::Core.SimpleVector
    value_holds_floats(y) || return constant_result(site, tape, y)
    T, count, result = typeof(box_at(all, 1)), operand_count(site, all), Box(y)
    is_copied = site.mode === :split && !is_pointer_field(T, index) && outline(y).has_inline_floats
    return propagate(tape, all, y) do tape, all
        return box_vector(result.value, site.width) do lane
            object = box_at(all, lane * count + 1)
            field = shadow_field(site, object, index, result.value)
            is_copied && is_adjoint_lane(site, lane) || return field
            # The new box starts with zero adjoints, and hands them to the object in reverse.
            clear_inline!(field, outline(field))
            push!(tape.pullbacks, FieldPullback(object, Int(fieldoffset(typeof(object), index)), field, false))
            return field
        end
    end
end

"""
What to copy into a field of a shadow in `lane`, for a value with the shadow `box`. The field starts with zero adjoints,
so if `box` may get any, this is a cleared copy, and a `FieldPullback` is needed.
"""
Base.@nospecializeinfer function stored_shadow(site::BoxedSite, lane::Int, @nospecialize(box))
    !ismutable(box) && outline(box).has_inline_floats && is_adjoint_lane(site, lane) || return box
    copied = shallow_copy(box)
    clear_inline!(copied, outline(copied))
    return copied
end

is_adjoint_lane(site::BoxedSite, lane::Int)::Bool = site.mode === :split && holds_adjoints(levels_of(site), lane)

"Reverses a copy between `box` and the field of `object` at `offset` bytes, which is a load unless `is_store`."
struct FieldPullback
    object::Any
    offset::Int
    box::Any
    is_store::Bool
end

function (pullback::FieldPullback)(::Tape)
    (; object, offset, box, is_store) = pullback
    field, own = address(object) + offset, address(box)
    to, from = is_store ? (own, field) : (field, own)
    GC.@preserve object box each_float((at, T) -> move_adjoint!(Ptr{T}(to + at), Ptr{T}(from + at)), box)
    return nothing
end

function move_adjoint!(to::Ptr{T}, from::Ptr{T}) where {T <: Float}
    # Other tasks may be adding to the same float.
    unsafe_modify!(to, float_sum, unsafe_load(from), :monotonic)
    unsafe_store!(from, converted(T, 0))
    return nothing
end

"`tuple(xs...)`"
function tuple_call(site::BoxedSite, tape::Tape, operands::Operands)::Core.SimpleVector
    y = Box(run_primal(operands))
    return propagate(tape, operands, y.value) do tape, (; lanes)
        return box_vector(lane -> shadow_tuple(site, tape, lane, lanes[lane]), y.value, length(lanes))
    end
end

"The shadow of a tuple in one `lane`. `boxes` are the shadows of the builtin and of the elements."
function shadow_tuple(site::BoxedSite, tape::Tape, lane::Int, boxes::BoxList)
    call = box_list(Any[tuple; Any[stored_shadow(site, lane, boxes[i]) for i in 2:length(boxes)]])
    shadow = call_boxes(call, 1)
    T = typeof(shadow)
    for i in 1:(length(boxes) - 1)
        box = boxes[1 + i]
        address(box) == address(call[1 + i]) && continue
        if is_pointer_field(T, i)
            raw_setfield!(shadow, i, box)
        else
            push!(tape.pullbacks, FieldPullback(shadow, Int(fieldoffset(T, i)), box, true))
        end
    end
    return shadow
end

const LAGGING_FIELD = Refusal(
    "A field no longer has the size or the contents of its shadow.",
    "Assign it through the object's first name, and not through what `ignore_derivatives` or an inactive function returns or keeps.",
)

"The shadow of a field that holds `value`. Code without a derivative may have given the field a value of another type."
Base.@nospecializeinfer function shadow_field(site::BoxedSite, @nospecialize(shadow), index::Int, @nospecialize(value))
    isdefined(shadow, index) || refuse(site, LAGGING_FIELD)
    field = raw_getfield(shadow, index)
    return typeof(field) === typeof(value) ? field : refuse(site, LAGGING_FIELD)
end

"The elements of a collection, each in a box."
function boxed_elements(collection)
    elements = Any[]
    for element in collection
        push!(elements, element)
    end
    return elements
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
        if operands[i] isa Union{Tuple, NamedTuple}
            objects = operand_at(operands, i)
            for k in 1:nfields(operands[i])
                boxes = field_result(site, tape, objects, k, raw_getfield(operands[i], k))
                foreach(lane -> push!(lists[lane], boxes[lane]), eachindex(lists))
            end
            continue
        end
        collections = if operands[i] isa Core.SimpleVector ||
                operands[i] isa Vector{Any} && !tape.shared.deferred.is_used
            operand_at(operands, i)
        elseif value_holds_floats(operands[i])
            generic_call(site, tape, pick(operands, Any[boxed_elements, i]))
        else
            constant_result(site, tape, Core.svec(operands[i]...))
        end
        append_elements!(lists, collections)
    end
    return generic_call(site, tape, Operands(lists))
end

# The operands of a boxed call.
#
# Each value is in a box, and has a shadow box for each lane. In reverse mode the shadow of a boxed float or struct is
# an accumulator that is updated in place, so nothing may take a shadow out of its box and put it in another.

"A function and its arguments, or one lane of their shadows."
const BoxList = Memory{Any}

box_list(items) = copyto!(BoxList(undef, length(items)), items)

"The operands of a boxed call. `values[1]` is the function."
struct Operands
    values::BoxList
    lanes::Vector{BoxList}
end

Base.length(operands::Operands) = length(operands.values)
Base.getindex(operands::Operands, i::Int) = operands.values[i]

"A list of the `count` boxes that follow position `start` in `all`, after `spare` unset slots."
@inline function box_slice(all::Core.SimpleVector, start::Int, count::Int, spare::Int = 0)
    boxes = BoxList(undef, spare + count)
    for i in 1:count
        @inbounds boxes[spare + i] = box_at(all, start + i)
    end
    return boxes
end

@inline function call_slice(all::Core.SimpleVector, start::Int, count::Int, @nospecialize(callee))
    return callee === nothing ? box_slice(all, start, count) : setindex!(box_slice(all, start, count, 1), callee, 1)
end

"""
Splits `all`, which has `count` values and then their shadows for each lane. Generated code leaves a builtin out of
`all`, so that one is given as `callee` and put in front.
"""
Base.@nospecializeinfer function Operands(all::Core.SimpleVector, count::Int, @nospecialize(callee = nothing))
    lanes = Vector{BoxList}(undef, length(all) ÷ count - 1)
    for lane in eachindex(lanes)
        lanes[lane] = call_slice(all, lane * count, count, callee)
    end
    return Operands(call_slice(all, 0, count, callee), lanes)
end

"The operands in the layout of `all`: the values, and then each lane."
function flattened((; values, lanes)::Operands)
    return box_vector(values[1], length(values) * (1 + length(lanes)) - 1) do position
        lane, i = divrem(position, length(values))
        return lane == 0 ? values[1 + i] : lanes[lane][1 + i]
    end
end

"""
Operands for a new call. Each `Int` in `items` selects an operand, and any other item is inserted as its own shadow. So
`pick(operands, Any[g, 3])` turns `f(a, b)` into `g(b)`.
"""
function pick(operands::Operands, @nospecialize(items::Vector{Any}))::Operands
    function picked(boxes::BoxList)
        result = BoxList(undef, length(items))
        for (i, item) in enumerate(items)
            result[i] = item isa Int ? boxes[item] : item
        end
        return result
    end
    return Operands(picked(operands.values), BoxList[picked(lane) for lane in operands.lanes])
end

"Operands for a new call: `functions`, followed by the operands from position `first` on."
function tail_call(operands::Operands, first::Int, @nospecialize(functions...))
    return pick(operands, append!(Any[functions...], first:length(operands)))
end

"The operand at position `i`, followed by its shadows. A boxed call gives its result in this form."
operand_at(operands::Operands, i::Int) = box_vector(
    lane -> operands.lanes[lane][i],
    operands[i],
    length(operands.lanes),
)

"The shadows of the operand at position `i`, for each lane. Empty if it is its own shadow."
function shadows_at(operands::Operands, i::Int)::Vector{Any}
    is_own(lane::BoxList) = address(lane[i]) == address(operands[i])
    (!value_holds_floats(operands[i]) || any(is_own, operands.lanes)) && return Any[]
    return Any[lane[i] for lane in operands.lanes]
end

"Makes the call without a derivative."
run_primal(operands::Operands) = call_boxes(operands.values, 1)

"Makes the call `f(args...)` without a derivative, where the operands are a marker, `f` and `args...`."
run_marked(operands::Operands) = call_boxes(operands.values, 2)

"Reads the `T` in box `i` afresh. Julia takes an immutable box never to change, but adjoints are added to it in place."
@inline function box_contents(::Type{T}, boxes::Core.SimpleVector, i::Int) where {T}
    box = box_at(boxes, i)
    isbitstype(T) && return GC.@preserve box unsafe_load(Ptr{T}(address(box)))
    return ismutable(box) ? box : shallow_copy(box)
end

@inline function add_to_box!(boxes::Core.SimpleVector, i::Int, derivative::T) where {T}
    box, total = box_at(boxes, i), add_inline(box_contents(T, boxes, i)::T, derivative)
    isbitstype(T) || return transfer_floats!(box, total)
    GC.@preserve box unsafe_store!(Ptr{T}(address(box)), total)
    return nothing
end

"Adds the inline floats of `adjoint` to box `i`, in place."
@inline function add_adjoint!(boxes::Core.SimpleVector, i::Int, adjoint)
    return has_inline_floats(typeof(adjoint)) ? add_to_box!(boxes, i, adjoint) : nothing
end

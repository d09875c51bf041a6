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

"`all` has `count` values, and then their shadows for each lane. That is how generated code passes them."
function Operands(all::Core.SimpleVector, count::Int)
    function slice(start::Int)
        boxes = BoxList(undef, count)
        for i in 1:count
            boxes[i] = all[start + i]
        end
        return boxes
    end
    return Operands(slice(0), BoxList[slice(start) for start in count:count:(length(all) - 1)])
end

flattened(operands::Operands) = Core.svec(reduce(vcat, operands.lanes; init = operands.values)...)

"The operands at these positions. Any other item is inserted, as its own shadow."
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

"The operands from position `first` on, after the given functions."
function tail_call(operands::Operands, first::Int, @nospecialize(functions...))
    return pick(operands, append!(Any[functions...], first:length(operands)))
end

"The operand at position `i`, followed by its shadows. A boxed call gives its result in this form."
operand_at(operands::Operands, i::Int) = Core.svec(operands[i], Any[lane[i] for lane in operands.lanes]...)

"The shadows of the operand at position `i`, for each lane. Empty if it is its own shadow."
function shadows_at(operands::Operands, i::Int)::Vector{Any}
    is_own(lane::BoxList) = address(lane[i]) == address(operands[i])
    (!holds_floats(typeof(operands[i])) || any(is_own, operands.lanes)) && return Any[]
    return Any[lane[i] for lane in operands.lanes]
end

"Makes the call without a derivative."
run_primal(operands::Operands) = operands[1](operands.values[2:end]...)

"The same for the operands after the first, which is a marker."
run_marked(operands::Operands) = operands[2](operands.values[3:end]...)

"What a box of a `T` holds now, although it may be immutable."
@inline function box_contents(::Type{T}, boxes::Core.SimpleVector, i::Int) where {T}
    box = boxes[i]
    isbitstype(T) && return GC.@preserve box unsafe_load(Ptr{T}(address(box)))
    return ismutable(box) ? box : shallow_copy(box)
end

@inline function add_to_box!(boxes::Core.SimpleVector, i::Int, derivative::T) where {T}
    box, total = boxes[i], add_inline(box_contents(T, boxes, i)::T, derivative)
    isbitstype(T) || return transfer_floats!(box, total)
    GC.@preserve box unsafe_store!(Ptr{T}(address(box)), total)
    return nothing
end

"Adds to the floats in a box that holds adjoints."
@inline function add_adjoint!(boxes::Core.SimpleVector, i::Int, adjoint)
    return has_inline_floats(typeof(adjoint)) ? add_to_box!(boxes, i, adjoint) : nothing
end

# What the record sweep of split forward mode keeps of a boxed call. `calls/propagation.jl` explains how it is used.

"""
Stands for a shadow that exists only in a push sweep. A call numbers the shadows of its operands, and then those that
its steps return, and `index` is that number. Unless `element` is zero, it selects one item of that shadow, a list.
"""
struct Placeholder
    index::Int
    element::Int
end

"Work on shadows that each push sweep does: `run(tape, boxes)`, with shadows in place of the placeholders in `boxes`."
struct Step
    run::Any
    boxes::Any
    # Whether `run` returns a value followed by its shadows. Those shadows take the call's next placeholder numbers.
    has_result::Bool
end

mutable struct RecordedCall
    const width::Int
    const steps::Vector{Step}
    placeholder_count::Int
    # The result and its placeholders, or `nothing` if the call threw.
    result::Union{Nothing, Core.SimpleVector}
end

RecordedCall(width::Int) = RecordedCall(width, Step[], 0, nothing)

placeholders!(call::RecordedCall, count::Int) = Any[Placeholder(call.placeholder_count += 1, 0) for _ in 1:count]

"`boxes`, with the shadows that are `known` so far in place of the placeholders."
resolved(::Nothing, ::Vector{Any}) = nothing
resolved(boxes::Core.SimpleVector, known::Vector{Any}) = Core.svec(resolved(box_list(boxes), known)...)

function resolved(operands::Operands, known::Vector{Any})
    return Operands(operands.values, BoxList[resolved(lane, known) for lane in operands.lanes])
end

function resolved(boxes::BoxList, known::Vector{Any})
    result = copy(boxes)
    for (i, box) in enumerate(boxes)
        box isa Placeholder || continue
        result[i] = box.element == 0 ? known[box.index] : known[box.index][box.element]
    end
    return result
end

# Watched calls (`watched.jl`) of the solver that `implicit_solve` is given.
#
# What a solver writes depends on its parameters, so it cannot count as a constant. Those floats are marked as in
# `unknown_derivatives.jl`. Scratch is overwritten before it is read again, which clears the marks, and so is the root.

const SOLVER_STORE = Refusal(
    "A float that a solver has overwritten is used by its residual or after it. Only the root has a derivative.",
    "Let the solver work on a copy, or compute that float again from the root. `ignore_derivatives` makes it a constant.",
)

"""
Runs `call`, and gives its result and whether that is an array to write the root to. Such an array counts as overwritten
even if the solver has started at the root and left it alone.
"""
function run_solver(log::StoreLog, call::BoxList)
    root = log(call...)
    is_buffer = root isa StridedArray{<:FloatNumber} && !isbits(root)
    is_buffer && note_elements!(log, root, STORED)
    return (root, is_buffer)
end

"Marks the values that a solver has stored. `items` are the `changed_values`, each with its shadows."
function mark_stored!(
    site::BoxedSite,
    tape::Tape,
    tracked::TrackedObjects,
    fields::Vector{FieldChange},
    items::Vector{Vector{Any}},
)
    # An object that is older than the call may have been moved. Its floats are the same unless they are listed too.
    old = IdSet{Any}(shadow for each in values(tracked) for shadow in each.shadows)
    stored_fields = Int[1 + i for i in eachindex(fields) if !(fields[i].object isa Array)]
    for item in items[[stored_fields; (length(fields) + 3):3:end]], lane in 1:(site.width)
        # The box of a zero tangent may be a constant of the program.
        ismutable(item[1]) || (item[1 + lane] = own_boxes(item[1 + lane]))
        parts = float_parts(nothing, Any[item[1 + lane]]; keeps_views = false)
        filter!(!in(old), parts.found)
        mark_unknown!(site, tape, SOLVER_STORE, parts, lane)
    end
    return nothing
end

# How a boxed call works on shadows, written once for all modes.
#
# A call does its work on the values, and hands all that reads or writes a shadow to `propagate` or `update_shadows`,
# as a *step*. In most modes a step runs at once. The record sweep of split forward mode has no shadows: its lanes hold
# `Placeholder`s, which a call may pass around but not look into, and its steps are kept for each push sweep to run.
#
#     slot = key_slot(table, key)                                 # on the values, now
#     return lanewise(tape, operands, table[slot + 1]) do lane    # on the shadows, now or in each push sweep
#         return lane[2][slot + 1]
#     end
#
# The values may have changed by the time of a push sweep. So a step captures what it needs to know of them, such as
# `slot` above. It must use the tape and the boxes that it is passed, and not those of the enclosing function.

is_recording(tape::Tape) = tape.recorded_call !== nothing

"""
    propagate(step, tape, boxes, y)

The result `y` of a boxed call and its shadows, which `step(tape, boxes)` gives as a `SimpleVector`. `boxes` are
`Operands`, a `SimpleVector` of values and their shadows, or `nothing`.
"""
@inline function propagate(step::F, tape::Tape, boxes, @nospecialize(y))::Core.SimpleVector where {F}
    return is_recording(tape) ? record_step!(step, tape, boxes, y) : step(tape, boxes)
end

"Like `propagate`, for a step that changes shadows and has no result."
@inline function update_shadows(step::F, tape::Tape, boxes) where {F}
    is_recording(tape) ? push!((tape.recorded_call::RecordedCall).steps, Step(step, boxes, false)) : step(tape, boxes)
    return nothing
end

Base.@nospecializeinfer function record_step!(@nospecialize(step), tape::Tape, @nospecialize(boxes), @nospecialize(y))
    call = tape.recorded_call::RecordedCall
    push!(call.steps, Step(step, boxes, true))
    return Core.svec(y, placeholders!(call, call.width)...)
end

"The result `y` and its shadows. `shadow` is called with the `BoxList` of each lane, and returns that lane's shadow."
@inline function lanewise(shadow::F, tape::Tape, operands::Operands, @nospecialize(y)) where {F}
    result = Box(y)
    return propagate(tape, operands, y) do _, (; lanes)
        return box_vector(lane -> shadow(lanes[lane]), result.value, length(lanes))
    end
end

"The result `select(operands.values)`, whose shadows come from applying `select` to each lane."
selected(select::F, tape::Tape, operands::Operands) where {F} = lanewise(
    select,
    tape,
    operands,
    select(operands.values),
)

"""
The key by which a step looks up the temporary shadows of the constant `x`. It is `x` itself, except in a record sweep.
There it is a zeroed copy, which keeps the present structure of `x` for the push sweeps.
"""
constant_key(tape::Tape, @nospecialize(x)) = is_recording(tape) ? temporary_shadow(tape, x, 1) : x

"The result `y` of a call without a derivative, followed by its temporary shadows."
Base.@nospecializeinfer function constant_result(site::BoxedSite, tape::Tape, @nospecialize(y))
    is_recording(tape) && value_holds_floats(y) || return constant_boxes(tape, y, site.width)
    key = Box(constant_key(tape, y))
    return record_step!((reader, _) -> constant_boxes(reader, key.value, site.width), tape, nothing, y)
end

Base.@nospecializeinfer function constant_boxes(tape::Tape, @nospecialize(x), width::Int)
    constant = Box(x)
    return box_vector(lane -> temporary_shadow(tape, constant.value, lane), x, width)
end

"""
The shadow of a constant argument in split forward mode. The record sweep tapes a zeroed copy of `x`, so that a push
sweep gets a shadow with the structure that `x` had then.
"""
function recorded_shadow(tape::Tape, x, lane::Int, in_push::Bool)
    has_mutable_floats(typeof(x)) || return zero_inline(x)
    in_push && return temporary_shadow(tape, pop!(tape.pullbacks), lane)
    return last(push!(tape.pullbacks, temporary_shadow(tape, x, 1)))
end

"Each of `values` as its own shadow, for code of a record sweep that needs some shadow of the right type."
own_shadows(values::Core.SimpleVector, width::Int) = Core.svec(repeat(collect(Any, values), 1 + width)...)

"""
Records a call whose forward derivative, `call(site, tape, operands)`, computes the values along with their tangents.
Each push sweep runs that on copies of the operands, and draws the same random numbers.
"""
function record_on_copies(call::F, site::BoxedSite, tape::Tape, operands::Operands) where {F}
    saved, generator, world = copy_values(operands.values), copy(default_rng()), Compat.tls_world_age()
    return record_step!(tape, operands, run_primal(operands)) do reader, (; lanes)
        again = Operands(copy_values(saved), lanes)
        return with_generator(() -> Base.invoke_in_world(world, call, site, reader, again), generator)
    end
end

"Runs `body()` with the task's generator in that `state`, and then puts the generator back."
Base.@nospecializeinfer function with_generator(@nospecialize(body), state::Xoshiro = copy(default_rng()))
    outer = copy(default_rng())
    try
        copy!(default_rng(), state)
        return body()
    finally
        copy!(default_rng(), outer)
    end
end

function copy_values(values::BoxList)
    seen = IdDict{Any, Any}()
    return box_list(Any[x isa Module ? x : Base.deepcopy_internal(x, seen) for x in values])
end

"A tape for one step after another, with tasks and temporary shadows of its own."
function step_tape(parent::Tape)::Tape
    tape, (; lock, places, outer, outer_width, width) = acquire_tape(), parent.shared
    shadows, (; tasks, order) = IdDict{Any, Any}[], tape.own_shared
    tape.shared = Shared(
        lock,
        shadows,
        places,
        tasks,
        order,
        false,
        outer,
        outer_width,
        width,
    )
    tape.in_task = parent.in_task
    return tape
end

"Drops all that a step has recorded, and the temporary shadows that it has added to the parent's."
function rewind!(tape::Tape, parent::Tape)
    tape.cursor = pointer(tape.bytes)
    foreach(i -> Base._unsetindex!(tape.objects, i), 1:(tape.object_count))
    tape.object_count = 0
    empty!(tape.pullbacks)
    reset!(tape.own_shared)
    @lock parent.shared.lock for (lane, own) in enumerate(tables(tape, parent))
        table = shadow_table(parent.shared, lane)
        length(own) == length(table) || merge!(empty_in_place!(own), table)
    end
    return nothing
end

function tables(tape::Tape, parent::Tape)
    isempty(parent.shared.shadows) ||
        shadow_table(tape.shared, length(parent.shared.shadows))
    return tape.shared.shadows
end

"The parent keeps the temporary shadows of the last step, since it may read that step's scratch."
function release_step_tape(tape::Tape, parent::Tape)
    @lock parent.shared.lock for (lane, table) in enumerate(tape.shared.shadows)
        merge!(shadow_table(parent.shared, lane), table)
    end
    parent.shared.has_rules_in_tasks |= tape.shared.has_rules_in_tasks
    rewind!(tape, parent)
    return release_tape(tape)
end

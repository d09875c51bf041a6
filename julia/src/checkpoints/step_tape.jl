"A tape for one step after another, with tasks and temporary shadows of its own."
function step_tape(parent::Tape)::Tape
    tape = acquire_tape()
    (; tasks, order) = tape.own_shared
    tape.shared = derived(parent.shared; shadows = IdDict{Any, Any}[], tasks, order)
    tape.in_task = parent.in_task
    return tape
end

"Drops all that a step has recorded, and the temporary shadows that it has added to the parent's."
function rewind!(tape::Tape, parent::Tape)
    tape.cursor = pointer(tape.bytes)
    foreach(i -> Compat._unsetindex!(tape.objects, i), 1:(tape.object_count))
    tape.object_count = 0
    empty!(tape.pullbacks)
    reset!(tape.own_shared)
    lanes = max(length(tape.shared.shadows), length(parent.shared.shadows))
    @lock parent.shared.lock for lane in 1:lanes
        own, table = shadow_table(tape.shared, lane), shadow_table(parent.shared, lane)
        length(own) == length(table) || merge!(empty_in_place!(own), table)
    end
    return nothing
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

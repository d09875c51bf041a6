"The tape that each step of a loop uses in turn. Its tasks and temporary shadows are separate from those of `parent`."
function step_tape(parent::Tape)::Tape
    tape = acquire_tape()
    (; tasks, order) = tape.own_shared
    tape.shared = derived(parent.shared; shadows = IdDict{Any, Any}[], tasks, order)
    tape.in_task = parent.in_task
    return tape
end

"Empties the tape for the next step, and resets its temporary shadows to those of `parent`."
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

"Releases the tape. The parent takes over the last step's temporary shadows, since it may read that step's scratch."
function release_step_tape(tape::Tape, parent::Tape)
    @lock parent.shared.lock for (lane, table) in enumerate(tape.shared.shadows)
        merge!(shadow_table(parent.shared, lane), table)
    end
    parent.shared.has_rules_in_tasks |= tape.shared.has_rules_in_tasks
    rewind!(tape, parent)
    return release_tape(tape)
end

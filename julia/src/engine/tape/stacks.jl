# A tape whose loops are checkpointed changes its *stacks* as it goes: those of bytes, of objects and of pullbacks. The
# stacks that are not in use are parked in other `Tape`s. So nothing on them moves while a replay writes others.
#
#     parked                  dropped                  in use
#     [records before] ... (the loop's records) ... [records after]       `beneath` of the last is the loop
#
# The reverse sweep calls `reach_floor!` when it has emptied the stacks in use, and the loop then replaces them.

# `Checkpoints` has the methods of these. `ledger` is a tape's `checkpoints`, and `loop` its `beneath`.
"`review!(ledger, tape, size)` makes room if stacks of that size are past the budget, and gives a `Review`."
function review! end
"`obstacle_of(ledger)` is an error that says why a loop could not be checkpointed, or `nothing`."
function obstacle_of end
"`work_left(ledger)` is the size of the records that are parked or dropped."
function work_left end
"`refill!(loop, tape)` brings back the loop's last records that are not yet reversed, or else those from before it."
function refill! end
"`close!(ledger)` undoes what replays have done to the program's objects."
function close! end
"`hand_over(site, tape, objects)` runs the rest of a loop, as `LoopSite` describes."
function hand_over end

function swap_fields!(one, other, names::Tuple{Vararg{Symbol}})
    for name in names
        setfield!(other, name, swapfield!(one, name, getfield(other, name)))
    end
    return nothing
end

"Exchanges the stacks of two tapes, with what is known of their size."
function exchange_stacks!(tape::Tape, other::Tape)
    tape.account.passed += tape_size(tape) - tape.account.objects - tape_size(other) + other.account.objects
    swap_fields!(tape, other, (:cursor, :limit, :bytes, :allocation, :object_count, :object_capacity, :objects))
    swap_fields!(tape, other, (:pullbacks, :beneath))
    swap_fields!(tape.account, other.account, (:objects, :tasks, :first_count, :next_count))
    return set_floor!(tape)
end

"Gives the tape empty stacks above `beneath`, and returns its old ones."
function park_stacks!(tape::Tape, @nospecialize(beneath))::Tape
    parked = task_tape(NO_CALL, true)
    parked.beneath = beneath
    exchange_stacks!(tape, parked)
    return parked
end

function clear_objects!(tape::Tape)
    foreach(i -> Compat._unsetindex!(tape.objects, i), 1:(tape.object_count))
    tape.object_count = 0
    empty!(tape.pullbacks)
    return nothing
end

"Empties the stacks in use."
function clear_stacks!(tape::Tape)
    (; account) = tape
    clear_objects!(tape)
    account.passed += used_bytes(tape) + account.tasks
    account.objects = account.tasks = account.first_count = 0
    tape.cursor = tape.limit = pointer(tape.bytes)
    tape.object_capacity = min(tape.object_capacity, objects_per_check())
    return nothing
end

"Gives the memory of parked stacks back at once, since the collector might take long to."
function free_stacks!(parked::Tape)
    parked.allocation === nothing || Compat.resize_allocation!(parked.allocation, 1)
    return nothing
end

"Gives back the memory of an empty stack of bytes beyond this `size`."
function trim_stack!(tape::Tape, size::Int)
    tape.allocation !== nothing && length(tape.bytes) > size || return nothing
    tape.bytes = Compat.resize_allocation!(tape.allocation, size)
    tape.cursor = tape.limit = pointer(tape.bytes)
    return set_floor!(tape)
end

"A count of bytes that rises by at least as much as the tape would, even while that is discarded."
bytes_so_far(tape::Tape) = tape.account.passed + used_bytes(tape) + tape.account.tasks + Int(Compat.gc_bytes())

"Sets the address at which the reverse sweep calls `reach_floor!`."
function set_floor!(tape::Tape)
    bottom = tape.beneath === nothing ? Ptr{UInt8}(0) : pointer(tape.bytes)
    tape.floor = tape.account.progress === nothing ? bottom : Ptr{UInt8}(typemax(UInt))
    return nothing
end

"Generated code calls this before it reverses an iteration, if the top of the stack of bytes is at `tape.floor` or below."
function reach_floor!(tape::Tape)
    used_bytes(tape) == 0 && refill!(tape.beneath, tape)
    return show_progress!(tape)
end

"Runs after a reverse sweep. It may be called twice."
@inline function end_reverse_sweep!(tape::Tape)
    tape.checkpoints === nothing || call_rarely(close!, swapfield!(tape, :checkpoints, nothing))
    tape.account.progress === nothing || call_rarely(clear_progress!, tape)
    return nothing
end

"A loop of generated code that can be handed over. See `crates/enzymers-core/src/julia/hand_over`."
mutable struct LoopSite
    const layout::Native.NeededLoop
    const frames::Vector{String}
    # A `Config`.
    const config::Any
    # The derivative's second module, its object table, and those of its constants that can change.
    bitcode::String
    table::Core.SimpleVector
    constants::Core.SimpleVector
end

(site::LoopSite)(tape::Tape, objects::Core.SimpleVector) = call_rarely(hand_over, site, tape, objects)

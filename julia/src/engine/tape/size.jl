# Grows a tape and keeps account of its size, against a budget and a limit.
#
# The *budget* is the size at which loops are checkpointed. The *limit* is the size at which the call is refused. Both
# are what `set_tape_limit!` has set. By default the budget is half of the free memory, and the limit is all of it.
#
# Generated code reports to `take_stock!` after each *stride* of bytes and after every few objects. That raises the
# tape's level, by which a loop sees that it takes much of the room (`julia/hand_over` in the core).

const TAPE_LIMIT = Ref(typemax(Int))

"""
    set_tape_limit!(bytes)

Sets how much memory a tape may take, with its checkpoints and the objects that it keeps alive. Reverse mode checkpoints
loops to stay within that, and throws an `EnzymeRSError` if it cannot. `nothing` restores the default, which follows the
free memory. Returns the earlier limit.
"""
function set_tape_limit!(bytes::Union{Nothing, Real})::Union{Nothing, Int}
    bytes === nothing || bytes > 0 || throw(ArgumentError("the tape limit must be positive"))
    earlier = TAPE_LIMIT[]
    TAPE_LIMIT[] = bytes === nothing || bytes >= typemax(Int) ? typemax(Int) : ceil(Int, bytes)
    return earlier == typemax(Int) ? nothing : earlier
end

"A budget below the limit. The tests set it, so that even the loops of small programs are checkpointed."
const TAPE_BUDGET = Ref(typemax(Int))

given_budget() = min(TAPE_LIMIT[], TAPE_BUDGET[])
has_budget() = given_budget() < typemax(Int)

"The level rises each time that the tape has taken one of this many parts of the room that is left."
const STRIDES = 32
"How much a tape may grow before anything is asked of the system, and the heap between two checks of the free memory."
const BYTES_PER_CHECK = 1 << 26
"A tape that is being discarded starts again after this many bytes, so that its writes stay in the cache."
const DISCARDED_BYTES = 1 << 17
"A larger stack of bytes is an `Allocation`. Below this size a copy costs less than its finalizer."
const LARGEST_COPIED = 1 << 20

"Roughly what a task takes with its record and its empty tape."
const BYTES_PER_TASK = 1 << 11

first_stride() = min(given_budget() ÷ STRIDES, BYTES_PER_CHECK)

"How many objects are pushed between two checks of their size, or a sixteenth of the stack if that is more."
objects_per_check() = has_budget() ? 8 : 64

used_bytes(tape::Tape) = Int(tape.cursor - pointer(tape.bytes))

"The size of the tape's stacks, with what they keep alive as far as that has been measured."
tape_size(tape::Tape) = used_bytes(tape) + tape.account.objects + tape.account.tasks

"How many more bytes a tape may take. A sixteenth of the memory is left to the collector and to other programs."
function spare_memory()::Int
    spare, hint = Int(Sys.free_memory()) - Int(Sys.total_memory() ÷ 16), Int(Compat.JLOptions().heap_size_hint)
    return hint == 0 ? spare : min(spare, max(hint, spare ÷ 4))
end

"The tape's budget, which is settled when it is first asked for."
function budget(tape::Tape)::Int
    has_budget() && return given_budget()
    tape.account.budget == 0 && (tape.account.budget = max(length(tape.bytes) + spare_memory(), BYTES_PER_CHECK) ÷ 2)
    return tape.account.budget
end

"If a loop could not be checkpointed, the error has the reason and that loop's frames."
@noinline function refuse_tape_size(tape::Tape, bytes::Int)
    obstacle = tape.checkpoints === nothing ? nothing : obstacle_of(tape.checkpoints)::Union{Nothing, EnzymeRSError}
    limit = bytes > TAPE_LIMIT[] ?
        "the limit of $(Base.format_bytes(TAPE_LIMIT[])) from `set_tape_limit!`" :
        "this machine's free memory"
    message = "The tape needs $(Base.format_bytes(bytes)), which is more than $limit."
    hint = "`EnzymeRS.tape_report`, on a smaller problem, shows which lines fill the tape. `EnzymeRS.checkpointed` runs a long loop in fixed memory."
    obstacle === nothing && refuse(hint, message)
    throw(EnzymeRSError("$message $(obstacle.message)", "$(obstacle.hint) $hint", obstacle.frames, nothing))
end

"What `review!` says of a tape that has checkpoints."
struct Review
    # All that counts against the budget, and the part of it that checkpoints cannot make smaller.
    total::Int
    fixed::Int
    # Whether no loop that runs now should be handed over.
    keeps_level::Bool
end

"Lets checkpoints make room for `wanted` more bytes, raises the level, and throws if the tape is past the user's limit."
function take_stock!(tape::Tape, wanted::Int)
    (; account), size = tape, tape_size(tape) + wanted
    watch_progress!(tape)
    tape.checkpoints === nothing && size < account.next_level && return nothing
    review = tape.checkpoints === nothing ? Review(size, size, false) : review!(tape.checkpoints, tape, size)::Review
    review.total > TAPE_LIMIT[] && refuse_tape_size(tape, review.total)
    # What could not be checkpointed has used up the default budget, but a later loop may be.
    review.total > budget(tape) && (account.budget = review.total + max(spare_memory(), BYTES_PER_CHECK) ÷ 2)
    account.stride = max(budget(tape) - review.fixed, budget(tape) ÷ 8, STRIDES) ÷ STRIDES
    is_due = review.total >= account.next_level
    is_due && !review.keeps_level && (tape.level += min(1 + (review.total - account.next_level) ÷ account.stride, 4))
    account.next_level = min(is_due ? typemax(Int) : account.next_level, review.total + account.stride)
    return nothing
end

"Generated code calls this when a push of `tape.wanted` bytes does not fit below `tape.limit`."
function grow_bytes!(tape::Tape)
    (; account, wanted) = tape
    take_stock!(tape, wanted)
    if account.discards
        account.passed += used_bytes(tape)
        tape.cursor = pointer(tape.bytes)
    end
    needed = used_bytes(tape) + wanted
    needed > length(tape.bytes) && enlarge!(tape, needed)
    stride = account.discards ? min(account.stride, DISCARDED_BYTES) : account.stride
    tape.limit = pointer(tape.bytes) + min(length(tape.bytes), needed + stride)
    return nothing
end

function enlarge!(tape::Tape, needed::Int)
    old, used = tape.bytes, used_bytes(tape)
    size = max(needed, min(2length(old), TAPE_LIMIT[]))
    if size > BYTES_PER_CHECK
        spare_memory() < size - used && GC.gc()
        size = min(size, used + spare_memory())
        size < needed && refuse_tape_size(tape, needed)
    end
    if tape.allocation !== nothing
        tape.bytes = Compat.resize_allocation!(tape.allocation, size)
    else
        size > LARGEST_COPIED && (tape.allocation = Compat.Allocation())
        room = tape.allocation === nothing ?
            Memory{UInt8}(undef, size) :
            Compat.resize_allocation!(tape.allocation, size)
        tape.bytes = copyto!(room, 1, old, 1, used)
    end
    tape.cursor = pointer(tape.bytes) + used
    # The collector counts this growth too, and it must not be taken for objects.
    tape.account.passed -= size - length(old)
    tape.account.first_count == 0 || (tape.account.first_count += size - length(old))
    return set_floor!(tape)
end

"Generated code calls this at `object_capacity`, which is kept low so that the objects' size is checked regularly."
function grow_objects!(tape::Tape)
    check_kept_objects(tape)
    old = tape.objects
    if tape.object_count == length(old)
        tape.objects = unsafe_copyto!(Memory{Any}(undef, 2length(old)), 1, old, 1, length(old))
    end
    step = max(objects_per_check(), tape.object_count ÷ 16)
    tape.object_capacity = min(length(tape.objects), tape.object_count + step)
    return nothing
end

function check_kept_objects(tape::Tape)
    if tape.account.discards
        tape.account.passed += sizeof(Int) * (tape.object_count + length(tape.pullbacks))
        clear_objects!(tape)
    elseif !tape.account.is_known_to_fit
        has_budget() ? measure_objects!(tape) : estimate_objects!(tape)
    end
    return take_stock!(tape, 0)
end

"Takes the growth of the heap for the size of the tape's objects, and throws if they use up the free memory."
function estimate_objects!(tape::Tape)
    (; account), heap = tape, Int(Compat.gc_live_bytes())
    account.first_count == 0 && ((account.first_count, account.next_count) = (heap, heap + BYTES_PER_CHECK))
    account.first_count = min(account.first_count, heap)
    account.objects = heap - account.first_count
    heap < account.next_count && return nothing
    if spare_memory() < 0 && (GC.gc(); spare_memory() < 0)
        size = used_bytes(tape) + kept_size(tape)
        size > BYTES_PER_CHECK && refuse_tape_size(tape, size)
    end
    account.next_count = heap + max(BYTES_PER_CHECK, account.objects ÷ 4)
    return nothing
end

"""
Adds up the objects that the tape has come to keep alive. That is slow, so it waits until the program has allocated
enough for them to have grown by a stride.
"""
function measure_objects!(tape::Tape)
    (; account), allocated = tape, Int(Compat.gc_bytes())
    account.first_count == 0 && ((account.first_count, account.next_count) = (allocated, allocated + account.stride))
    allocated < account.next_count && return nothing
    seen, since = IdSet{Any}(), max(allocated - account.first_count, 1)
    # What is older than these stacks is the program's own.
    account.objects = min(kept_size(tape, seen), since)
    wait = account.stride * min(since ÷ max(account.objects, 1), 64)
    account.next_count = Int(Compat.gc_bytes()) + max(wait, 16length(seen))
    return nothing
end

"The size of an object without what it points to. The elements of an array on a device count as its own."
Base.@nospecializeinfer own_size(@nospecialize(x))::Int = outline(x).kind === Shadows.FOREIGN ?
    sizeof(x) :
    Core.sizeof(x)

"The total size of the mutable objects that `roots` reach, except for those already in `seen`."
function kept_size(roots::Vector{Any}, seen::IdSet{Any} = IdSet{Any}())::Int
    objects = mutable_objects(!=(Tape), roots, seen)
    return sum(own_size, objects; init = 0)
end

function kept_size(tape::Tape, seen::IdSet{Any} = IdSet{Any}())::Int
    roots = Any[tape.objects[i] for i in 1:(tape.object_count) if isassigned(tape.objects, i)]
    return sizeof(Int) * (tape.object_count + length(tape.pullbacks)) + kept_size(append!(roots, tape.pullbacks), seen)
end

"Charges the tape of a task that has finished to that of its creator."
function count_task!(tape::Tape, task::Tape)
    size = tape_size(task) + BYTES_PER_TASK
    tape.account.tasks += size
    return take_stock!(tape, 0)
end

# Grows a tape, within the machine's free memory and the limit that the user has set.

const TAPE_LIMIT = Ref(typemax(Int))

"""
    set_tape_limit!(bytes)

Makes a derivative throw an `EnzymeRSError` when its tape, with the objects that this keeps alive,
outgrows `bytes`. `nothing` leaves the machine's memory as the only limit. Returns the earlier limit.
"""
function set_tape_limit!(bytes::Union{Nothing, Real})::Union{Nothing, Int}
    bytes === nothing || bytes > 0 || throw(ArgumentError("the tape limit must be positive"))
    earlier = TAPE_LIMIT[]
    TAPE_LIMIT[] = bytes === nothing || bytes >= typemax(Int) ? typemax(Int) : ceil(Int, bytes)
    return earlier == typemax(Int) ? nothing : earlier
end

"How many objects are pushed between two checks of the heap's size, or a sixteenth of the stack if that is more."
const OBJECTS_PER_CHECK = 64
"How much the heap may grow between two checks of the free memory."
const BYTES_PER_CHECK = 1 << 26

"A larger stack of bytes is an `Allocation`. Below this size a copy costs less than its finalizer."
const LARGEST_COPIED = 1 << 20

used_bytes(tape::Tape) = Int(tape.cursor - pointer(tape.bytes))

"How many more bytes a tape may take. A sixteenth of the memory is left to the collector and to other programs."
spare_memory() = Int(Sys.free_memory()) - Int(Sys.total_memory() ÷ 16)

@noinline function refuse_tape_size(bytes::Int)
    limit = TAPE_LIMIT[]
    return refuse(
        "`EnzymeRS.tape_report`, on a smaller problem, shows which lines fill the tape. `EnzymeRS.checkpointed` runs a long loop in fixed memory.",
        "The tape needs ",
        Base.format_bytes(bytes),
        ", which is more than ",
        bytes > limit ?
            "the limit of $(Base.format_bytes(limit)) from `set_tape_limit!`." :
            "this machine's free memory.",
    )
end

"Generated code calls this when a push of `tape.wanted` bytes does not fit."
function grow_bytes!(tape::Tape)
    old, used = tape.bytes, used_bytes(tape)
    needed = used + tape.wanted
    needed > TAPE_LIMIT[] && refuse_tape_size(needed)
    size = min(max(needed, 2length(old)), TAPE_LIMIT[])
    if size > BYTES_PER_CHECK
        spare_memory() < size - used && GC.gc()
        size = min(size, used + spare_memory())
        size < needed && refuse_tape_size(needed)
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
    tape.limit = pointer(tape.bytes) + size
    return nothing
end

"Generated code calls this at `object_capacity`, which is kept low so that the heap's size is checked regularly."
function grow_objects!(tape::Tape)
    check_kept_objects(tape)
    old = tape.objects
    if tape.object_count == length(old)
        tape.objects = unsafe_copyto!(Memory{Any}(undef, 2length(old)), 1, old, 1, length(old))
    end
    step = max(OBJECTS_PER_CHECK, tape.object_count ÷ 16)
    tape.object_capacity = min(length(tape.objects), tape.object_count + step)
    return nothing
end

"""
Throws if the objects that the tape keeps alive are too large. Measuring them is slow, so it waits until the heap has
grown enough to come near the limit or to use up the free memory.
"""
function check_kept_objects(tape::Tape)
    heap, limit = Int(Compat.gc_live_bytes()), TAPE_LIMIT[]
    tape.next_check == 0 && (tape.next_check = heap + min(limit, BYTES_PER_CHECK))
    heap < tape.next_check && return nothing
    is_short = spare_memory() < 0 && (GC.gc(); spare_memory() < 0)
    size = is_short || limit < typemax(Int) ? used_bytes(tape) + kept_size(Any[tape.objects, tape.pullbacks]) : 0
    (size > limit || is_short && size > BYTES_PER_CHECK) && refuse_tape_size(size)
    tape.next_check = heap + min(max(limit - size, limit ÷ 8), max(BYTES_PER_CHECK, size ÷ 4))
    return nothing
end

"The total size of the mutable objects that `roots` reach, except for those already in `seen`."
function kept_size(roots::Vector{Any}, seen::IdSet{Any} = IdSet{Any}())::Int
    objects = mutable_objects(!=(Tape), roots, seen)
    return sum(object -> Core.sizeof(object)::Int, objects; init = 0)
end

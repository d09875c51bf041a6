# The state of one differentiated call, and the pool from which calls take it. Generated code reads and writes the first
# sixteen fields directly, so they must match `crates/enzymers-core/src/julia/tape.rs`.

"The address of a `Memory`'s elements, and their size in bytes."
const ByteSpan = NTuple{2, Int}

mutable struct Tape
    # The stack of plain data: its top, and the end of its room, both within `bytes`.
    cursor::Ptr{UInt8}
    limit::Ptr{UInt8}
    # The size of the push that did not fit.
    wanted::Int
    # The stack of Julia objects, which the garbage collector must see.
    object_count::Int
    object_capacity::Int
    objects::Memory{Any}
    # The frame of the typed call that is about to run.
    frame::Ptr{UInt8}
    # Usually `own_shared`. A task uses its creator's, and a nested derivative one for its inner level.
    shared::Shared
    # Whether an exception is on its way to a `catch` block.
    threw::Bool
    # Whether an exception has cut a callee's derivative short, so that the tape cannot be reversed.
    is_broken::Bool
    # Whether generated code zeroes each new `Memory`, so that unset elements are the same in a replay.
    clears_memory::Bool
    # The last exception that differentiated code threw, and its shadows.
    exception::Core.SimpleVector
    bytes::Memory{UInt8}
    # These serve checkpoints. `size.jl` raises the level, and `stacks.jl` sets the floor.
    level::Int
    floor::Ptr{UInt8}
    # How many loops of the reverse sweep still read bytes that they have popped, and the least that this has been
    # since the stacks in use were put there.
    readers::Int
    fewest_readers::Int
    # What owns `bytes` once the tape is large.
    allocation::Union{Nothing, Compat.Allocation}
    # A stack of the pullbacks of boxed calls, or in split forward mode their `RecordedCall`s.
    pullbacks::Vector{Any}
    const account::Account
    # The loop whose dropped records lie beneath the stacks in use, and the ledger of all such loops. Or `nothing`.
    beneath::Any
    checkpoints::Any
    # `nothing` while only tasks have used the tape.
    own_shared::Union{Nothing, Shared}
    # Whether other tasks may be reversed at the same time as this tape.
    in_task::Bool
    # The `TaskRecord`s of tasks whose reverse sweep may start.
    const ready_tasks::Vector{Any}
    # Whether no temporary shadow outlives the call, so that the next call may reuse them. See `temporary.jl`.
    reuses_shadows::Bool
    const spare_shadows::Vector{Any}
    spares_used::Int
    # Storage for the `Watched` memory of `sweeps/shared_memory.jl`: each part with a copy of it.
    const shared_parts::Vector{Pair{Any, Any}}
    # In a record sweep: the boxed call that is running, and the turn of `tasks/turns.jl` that it is in.
    recorded_call::Union{Nothing, RecordedCall}
    turn::Any
    # The usable stack of the task that last made a boxed call, and how many such calls there have been.
    stack::UnitRange{UInt}
    call_count::Int
    # The `BoxedSite` of the typed call whose rule is running, or `nothing`.
    running_rule::Any
    # The position in `bytes` of the last copy of each array, or `nothing` before the first. See `copies.jl`.
    copies::Union{Nothing, Dict{ByteSpan, Int}}
end

const FIRST_BYTES = 4096
const FIRST_OBJECTS = 64
"The collector may free an idle tape that has grown beyond this many bytes."
const LARGEST_IDLE_TAPE = 1 << 26

const NO_STACK = UInt(1):UInt(0)

Tape() = (shared = Shared(); Tape(shared, shared, FIRST_BYTES, FIRST_OBJECTS))

function Tape(shared::Shared, own_shared::Union{Nothing, Shared}, byte_count::Int, object_count::Int)
    objects, bytes = Memory{Any}(undef, object_count), Memory{UInt8}(undef, byte_count)
    return Tape(
        C_NULL,
        C_NULL,
        0,
        0,
        length(objects),
        objects,
        C_NULL,
        shared,
        false,
        false,
        false,
        Core.svec(),
        bytes,
        0,
        C_NULL,
        0,
        0,
        nothing,
        Any[],
        Account(),
        nothing,
        nothing,
        own_shared,
        false,
        Any[],
        false,
        Any[],
        0,
        Pair{Any, Any}[],
        nothing,
        nothing,
        NO_STACK,
        0,
        nothing,
        nothing,
    )
end

"Claims a multiple of eight bytes, and returns their address. That is good until the next push."
@inline function push_bytes!(tape::Tape, bytes::Int)::Ptr{UInt8}
    tape.cursor + bytes > tape.limit && (tape.wanted = bytes; @noinline grow_bytes!(tape))
    return (tape.cursor += bytes) - bytes
end

@inline function push_object!(tape::Tape, @nospecialize(object))
    tape.object_count == tape.object_capacity && @noinline grow_objects!(tape)
    @inbounds tape.objects[tape.object_count += 1] = object
    return nothing
end

"Clears the entry, so that a tape at rest keeps nothing alive."
@inline function pop_object!(tape::Tape)
    object = @inbounds tape.objects[tape.object_count]
    @inbounds Compat._unsetindex!(tape.objects, tape.object_count)
    tape.object_count -= 1
    return object
end

"""
The pool. Each slot holds `nothing`, a tape, or a `WeakRef` to a large tape. It is lock-free, since an interrupt could
leave a lock held.
"""
const IDLE_TAPES = AtomicMemory{Any}(undef, 256)

"Stacks that checkpoints have parked use the pool from its end, so that the next call's stacks have the same roles."
pool_slots(is_parked::Bool) = is_parked ?
    (length(IDLE_TAPES):-1:(length(IDLE_TAPES) - 7)) :
    (1:1:(length(IDLE_TAPES) - 8))

function take_idle_tape(is_parked::Bool = false)::Union{Nothing, Tape}
    for i in pool_slots(is_parked)
        (@atomic :monotonic IDLE_TAPES[i]) === nothing && continue
        idle = @atomicswap IDLE_TAPES[i] = nothing
        idle isa WeakRef && (idle = idle.value)
        idle isa Tape && return idle
    end
    return nothing
end

function put_idle_tape(@nospecialize(idle), is_parked::Bool)
    for i in pool_slots(is_parked)
        (@atomic :monotonic IDLE_TAPES[i]) === nothing || continue
        (@atomicreplace IDLE_TAPES[i] nothing => idle).success && break
    end
    return nothing
end

drop_idle_tapes() = foreach(i -> (@atomic IDLE_TAPES[i] = nothing), eachindex(IDLE_TAPES))

drop_idle_tapes()

"An empty tape. A call that throws never gives its tape back, and the collector frees it."
function acquire_tape(reuses_shadows::Bool = false)::Tape
    tape = @something take_idle_tape() Tape()
    tape.own_shared === nothing && (tape.shared = tape.own_shared = Shared())
    return start_call!(tape, reuses_shadows)
end

@inline function start_call!(tape::Tape, reuses_shadows::Bool)
    tape.reuses_shadows, tape.spares_used = reuses_shadows, 0
    tape.cursor = pointer(tape.bytes)
    tape.limit, tape.floor = tape.cursor + min(length(tape.bytes), first_stride()), C_NULL
    tape.readers = tape.fewest_readers = 0
    tape.clears_memory = current_journal() !== nothing
    tape.object_capacity, tape.stack = min(objects_per_check(), length(tape.objects)), NO_STACK
    open_account!(tape.account, first_stride())
    return tape
end

"What an idle tape without a `Shared` of its own points to, so that it keeps no call's state alive."
const NO_CALL = Shared()

function release_tape(tape::Tape, is_parked::Bool = false)
    end_reverse_sweep!(tape)
    own = tape.own_shared
    tape.shared, tape.in_task = own === nothing ? NO_CALL : reset!(own), false
    resize!(tape.spare_shadows, tape.spares_used)
    tape.exception, tape.turn, tape.beneath = Core.svec(), nothing, nothing
    tape.copies === nothing || isempty(tape.copies) || empty!(tape.copies)
    size = sizeof(tape.bytes) + sizeof(tape.objects) + sizeof(tape.pullbacks.ref.mem)
    return put_idle_tape(size > LARGEST_IDLE_TAPE ? WeakRef(tape) : tape, is_parked)
end

"A tape for a new task of the call whose state is `shared`. A call may have very many tasks, so a new one is tiny."
function task_tape(shared::Shared, is_parked::Bool = false)::Tape
    tape = @something take_idle_tape(is_parked) Tape(shared, nothing, 64, 4)
    tape.shared, tape.in_task = shared, Threads.nthreads() > 1
    return start_call!(tape, false)
end

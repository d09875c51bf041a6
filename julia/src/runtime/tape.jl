# The state of one differentiated call. `crates/enzymers-core/src/julia/tape.rs` uses the first
# seven fields from generated code.

"A table of values with their shadows, which several tasks may use at once."
struct Places
    table::IdDict{Any, Core.SimpleVector}
    lock::ReentrantLock
end

Places() = Places(IdDict{Any, Core.SimpleVector}(), ReentrantLock())

for f in (:get, :getindex, :setindex!, :haskey, :delete!)
    @eval Base.$f(places::Places, args...) = @lock places.lock $f(places.table, args...)
end

"What the tapes of a call and of its tasks have in common, beside `shadows` and `globals`."
mutable struct Shared
    const lock::ReentrantLock
    # The `TaskRecord` of each task.
    const tasks::IdDict{Task, Any}
    has_rules_in_tasks::Bool
end

Shared() = Shared(ReentrantLock(), IdDict{Task, Any}(), false)

mutable struct Tape
    cursor::Ptr{UInt8}
    limit::Ptr{UInt8}
    # The size of the push that did not fit.
    wanted::Int
    object_count::Int
    object_capacity::Int
    objects::Memory{Any}
    # Whether an exception is on its way to a `catch` block.
    threw::Bool
    # A derivative was cut short, so what it wrote cannot be reversed.
    is_broken::Bool
    # The last exception that differentiated code threw, and its shadows.
    exception::Core.SimpleVector
    bytes::Memory{UInt8}
    # What reverses each boxed call.
    const pullbacks::Vector{Any}
    # For each lane, the temporary shadows of constant objects.
    shadows::Vector{IdDict{Any, Any}}
    # For each global variable that was assigned, and each other place without a shadow of its
    # own: its value and the shadows of that.
    globals::Places
    shared::Shared
    # Whether other tasks may be reversed at the same time as this tape.
    in_task::Bool
    # The `TaskRecord`s of tasks whose reverse sweep may start.
    const ready_tasks::Vector{Any}
    # Whether no temporary shadow outlives the call, so that the next one may use them again.
    reuses_shadows::Bool
    const spare_shadows::Vector{Any}
    spares_used::Int
    # The size of the heap at which to add up what the tape keeps alive, or zero.
    next_check::Int
end

const FIRST_BYTES = 4096
const FIRST_OBJECTS = 64
const LARGEST_KEPT_TABLE = 4096
"The collector may free an idle tape that has grown beyond this many bytes."
const LARGEST_IDLE_TAPE = 1 << 26

function Tape()
    objects, bytes = Memory{Any}(undef, FIRST_OBJECTS), Memory{UInt8}(undef, FIRST_BYTES)
    globals = Places()
    return Tape(
        C_NULL,
        C_NULL,
        0,
        0,
        length(objects),
        objects,
        false,
        false,
        Core.svec(),
        bytes,
        Any[],
        IdDict{Any, Any}[],
        globals,
        Shared(),
        false,
        Any[],
        false,
        Any[],
        0,
        0,
    )
end

const IDLE_TAPES = Tape[]
const LARGE_IDLE_TAPE = WeakRef(nothing)
const IDLE_TAPES_LOCK = Threads.SpinLock()

"An empty tape. A call that throws never gives its tape back, and the collector frees it."
function acquire_tape(reuses_shadows::Bool = false)::Tape
    lock(IDLE_TAPES_LOCK)
    idle = swapfield!(LARGE_IDLE_TAPE, :value, nothing)::Union{Nothing, Tape}
    idle === nothing && !isempty(IDLE_TAPES) && (idle = pop!(IDLE_TAPES))
    unlock(IDLE_TAPES_LOCK)
    tape = idle === nothing ? Tape() : idle
    tape.reuses_shadows, tape.spares_used = reuses_shadows, 0
    tape.cursor = pointer(tape.bytes)
    tape.limit = tape.cursor + min(length(tape.bytes), TAPE_LIMIT[])
    tape.object_capacity, tape.next_check = FIRST_OBJECTS, 0
    return tape
end

"`empty!` would allocate a new table."
function empty_in_place!(table::IdDict)
    isempty(table) && return table
    length(table.ht) > LARGEST_KEPT_TABLE && return empty!(table)
    foreach(i -> Base._unsetindex!(table.ht, i), eachindex(table.ht))
    table.count = table.ndel = 0
    return table
end

function release_tape(tape::Tape)
    foreach(empty_in_place!, tape.shadows)
    empty_in_place!(tape.shared.tasks)
    tape.shared.has_rules_in_tasks = false
    resize!(tape.spare_shadows, tape.spares_used)
    empty_in_place!(tape.globals.table)
    tape.exception = Core.svec()
    size = sizeof(tape.bytes) + sizeof(tape.objects) + sizeof(tape.pullbacks.ref.mem)
    lock(IDLE_TAPES_LOCK)
    size > LARGEST_IDLE_TAPE ? (LARGE_IDLE_TAPE.value = tape) : push!(IDLE_TAPES, tape)
    unlock(IDLE_TAPES_LOCK)
    return nothing
end

"A tape for a task that the owner of `parent` creates."
function task_tape(parent::Tape)::Tape
    tape = acquire_tape()
    tape.shadows, tape.globals, tape.shared = parent.shadows, parent.globals, parent.shared
    tape.in_task = Threads.nthreads() > 1
    return tape
end

function release_task_tape(tape::Tape)
    tape.shadows, tape.globals, tape.shared = empty(tape.shadows), Places(), Shared()
    tape.in_task = false
    return release_tape(tape)
end

"A tape for the steps of `checkpointed`, which [`rewind!`](@ref) prepares for each."
function step_tape(parent::Tape)::Tape
    tape = acquire_tape()
    tape.globals, tape.in_task = parent.globals, parent.in_task
    return tape
end

"Drops all that a step has recorded, and the temporary shadows that it has added to the parent's."
function rewind!(tape::Tape, parent::Tape)
    tape.cursor = pointer(tape.bytes)
    foreach(i -> Base._unsetindex!(tape.objects, i), 1:(tape.object_count))
    tape.object_count = 0
    empty!(tape.pullbacks)
    empty_in_place!(tape.shared.tasks)
    @lock parent.shared.lock for (lane, table) in enumerate(parent.shadows)
        own = shadow_table(tape, lane)
        length(own) == length(table) || merge!(empty_in_place!(own), table)
    end
    foreach(empty_in_place!, Iterators.drop(tape.shadows, length(parent.shadows)))
    return nothing
end

"The parent keeps the temporary shadows of the last step, since it may read that step's scratch."
function release_step_tape(tape::Tape, parent::Tape)
    @lock parent.shared.lock for (lane, table) in enumerate(tape.shadows)
        merge!(shadow_table(parent, lane), table)
    end
    rewind!(tape, parent)
    return release_task_tape(tape)
end

# The state of one differentiated call. `crates/enzymers-core/src/julia/tape.rs` uses the first
# seven fields from generated code.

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
    const shadows::Vector{IdDict{Any, Any}}
    # For each global variable that was assigned, and each other place without a shadow of its
    # own: its value and the shadows of that.
    const globals::IdDict{Any, Core.SimpleVector}
end

const FIRST_BYTES = 4096
const FIRST_OBJECTS = 64
"A tape that has grown beyond this many bytes is not kept for the next call."
const LARGEST_IDLE_TAPE = 1 << 30

function Tape()
    objects, bytes = Memory{Any}(undef, FIRST_OBJECTS), Memory{UInt8}(undef, FIRST_BYTES)
    globals = IdDict{Any, Core.SimpleVector}()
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
    )
end

const IDLE_TAPES = Tape[]
const IDLE_TAPES_LOCK = Threads.SpinLock()

"An empty tape. A call that throws never gives its tape back, and the collector frees it."
function acquire_tape()::Tape
    lock(IDLE_TAPES_LOCK)
    idle = isempty(IDLE_TAPES) ? nothing : pop!(IDLE_TAPES)
    unlock(IDLE_TAPES_LOCK)
    tape = idle === nothing ? Tape() : idle
    tape.cursor = pointer(tape.bytes)
    tape.limit = tape.cursor + length(tape.bytes)
    return tape
end

function release_tape(tape::Tape)
    for table in tape.shadows
        isempty(table) || empty!(table)
    end
    isempty(tape.globals) || empty!(tape.globals)
    tape.exception = Core.svec()
    length(tape.bytes) > LARGEST_IDLE_TAPE && return nothing
    lock(IDLE_TAPES_LOCK)
    push!(IDLE_TAPES, tape)
    unlock(IDLE_TAPES_LOCK)
    return nothing
end

function grow_bytes!(tape::Tape)
    old = tape.bytes
    used = Int(tape.cursor - pointer(old))
    needed = used + tape.wanted
    needed > Sys.total_memory() &&
        refuse(
            "Differentiate fewer steps at a time.",
            "The tape needs ",
            Base.format_bytes(needed),
            ", which is more than this machine's memory.",
        )
    tape.bytes = copyto!(Memory{UInt8}(undef, max(needed, 2length(old))), 1, old, 1, used)
    tape.cursor = pointer(tape.bytes) + used
    tape.limit = pointer(tape.bytes) + length(tape.bytes)
    return nothing
end

function grow_objects!(tape::Tape)
    old = tape.objects
    tape.objects = unsafe_copyto!(Memory{Any}(undef, 2length(old)), 1, old, 1, length(old))
    tape.object_capacity = length(tape.objects)
    return nothing
end

"The shadow that a constant has for the length of the call. Its aliases get the same one."
Base.@nospecializeinfer function temporary_shadow(tape::Tape, @nospecialize(x), lane::Int)
    holds_floats(typeof(x)) || return x
    x isa Detached && return zero_shadow(x, IdDict{Any, Any}())
    thrown = isempty(tape.exception) ? nothing : get(tape.globals, address(x), nothing)
    return thrown === nothing ? zero_shadow(x, shadow_table(tape, lane)) : thrown[1 + lane]
end

function shadow_table(tape::Tape, lane::Int)
    while length(tape.shadows) < lane
        push!(tape.shadows, IdDict{Any, Any}())
    end
    return tape.shadows[lane]
end

"Gives generated code the temporary shadows of one lane."
struct ShadowLookup
    lane::Int
end

(lookup::ShadowLookup)(tape::Tape, @nospecialize(x)) = temporary_shadow(
    tape,
    x,
    lookup.lane,
)

# Checkpoints without being asked: takes over a loop of generated code, once that has used an eighth of the tape's room.
# `crates/enzymers-core/src/julia/hand_over` is the other half.

"The rest of a loop, which runs in the derivative's second module."
struct Resumed <: LoopBody
    site::LoopSite
    # A `Val` of that module's key in `BITCODE`.
    key::Any
end

"""
The second modules that have been needed, by their hashes. Only a generated function can compile one, and that takes
nothing but types.
"""
const BITCODE = Base.Lockable(Dict{UInt, String}(), Threads.SpinLock())

function Resumed(site::LoopSite)
    key = hash(site.bitcode)
    @lock BITCODE BITCODE[][key] = site.bitcode
    return Resumed(site, Val(key))
end

@generated function resume(::Val{Key}, number::Int, frame::LoopFrame, table::Core.SimpleVector, tape::Tape) where {Key}
    code, types = (Vector{UInt8}(@lock BITCODE BITCODE[][Key]), Engine.ENTRY), Tuple{Int, Ptr{Int}, Any, Any, Any}
    call = Expr(:call, Core.Intrinsics.llvmcall, code, Any, types, :number, :words, :(frame.objects), :table, :tape)
    return quote
        $(Expr(:meta, :noinline))
        words = pointer(frame.words)
        frame.objects = GC.@preserve frame $call
        return nothing
    end
end

iterate!((; site, key)::Resumed, tape::Tape, frame::LoopFrame) = resume(
    key,
    site.layout.number,
    frame,
    site.table,
    tape,
)
is_shadow(body::Resumed, i::Int) = body.site.layout.is_shadow[i]
is_checked(body::Resumed, i::Int) = !(i - 1 in body.site.layout.unchecked)
checked_words(body::Resumed) = body.site.layout.checked ÷ sizeof(Int)

function hand_over(site::LoopSite, tape::Tape, objects::Core.SimpleVector)::Core.SimpleVector
    body, stack = Resumed(site), Ptr{Int}(tape.frame)
    frame = LoopFrame(copy(unsafe_wrap(Memory{Int}, stack, site.layout.size ÷ sizeof(Int))), objects)
    frame.words[COUNT] = frame.words[HAS_ENDED] = 0
    if is_ready(tape, site)
        run_online!(tape, body, frame)
    else
        frame.words[STOP] = typemax(Int)
        iterate!(body, tape, frame)
    end
    GC.@preserve frame unsafe_copyto!(stack, pointer(frame.words), length(frame.words))
    return frame.objects
end

"Whether checkpoints could be of use here. No other task may run meanwhile, since a replay changes what it might read."
function is_ready(tape::Tape, site::LoopSite)::Bool
    (; shared) = tape
    tape.account.discards && return false
    reason = @lock shared.lock if haskey(shared.tasks, current_task()) && tape.own_shared !== shared
        "runs in a task that the function has started"
    elseif !are_joined(shared.order.records)
        "runs while a task that the function has started is not yet waited for"
    end
    reason === nothing || add_obstacle!(ledger_of(tape), site.frames, reason)
    return reason === nothing
end

"A tape of this size stays in a processor's last cache, and takes much longer to write than a small state takes to save."
const CACHED_BYTES = 1 << 24

"Pieces are small for as long as there is plenty of room for their checkpoints."
function piece_size(ledger::Ledger, tape::Tape)::Int
    largest = room(ledger, tape) ÷ 4
    return checkpoint_bytes(ledger) < largest ÷ 2 ? min(largest, max(CACHED_BYTES, 32ledger.state_size)) : largest
end

"Runs a loop of unknown length. Once it has had to drop its records, it saves the state after each piece."
function run_online!(tape::Tape, body::Resumed, frame::LoopFrame)
    (; site), (; outside), marks = body, tape.shared, task_marks(tape.shared)
    loop, state = start_loop(tape, body, frame, site.config, site.frames, site.constants, typemax(Int))
    ledger, had_signalled = ledger_of(tape), outside.has_signalled
    loop.obstacle = unsaved_part(site, frame, state)
    while !has_ended(frame)
        has_dropped = run_piece!(ledger, tape, loop, typemax(Int), piece_size(ledger, tape), marks)
        outside.has_signalled > had_signalled && (loop.obstacle = "hands work to a task that it has not started")
        has_dropped || continue
        can_replay!(ledger, loop) || refuse_loop(ledger, loop)
        has_ended(frame) || checkpoint!(ledger, loop, length(loop.pieces), frame)
        while checkpoint_bytes(ledger) > room(ledger, tape) ÷ 2 && thin_checkpoints!(ledger) end
        stored = 1 + room(ledger, tape) ÷ 2 ÷ max(loop.checkpoint_size, 1)
        can_reverse(length(loop.pieces), stored, MOST_REPETITIONS) && continue
        loop.obstacle = "has a state of $(Base.format_bytes(loop.checkpoint_size)), which leaves room for too few copies"
        refuse_loop(ledger, loop)
    end
    return end_loop!(ledger, tape, loop, marks)
end

"The reason why a snapshot of `state` is not all that the loop depends on, or `nothing`."
function unsaved_part(site::LoopSite, frame::LoopFrame, state::State)::Union{Nothing, String}
    any(x -> x isa Channel, state.outside) && return "uses a channel that is older than it"
    pointers = Ptr{UInt8}[x for x in state.outside if x isa Ptr]
    GC.@preserve frame for offset in site.layout.pointers
        push!(pointers, unsafe_load(Ptr{Ptr{UInt8}}(pointer(frame.words) + offset)))
    end
    return all(pointer -> is_inside(pointer, state.objects), pointers) ?
        nothing :
        "reaches floats through a pointer, without the array that holds them"
end

"""
    checkpointed(step!, state, n; snapshots = ndigits(n; base = 2))

Calls `step!(state, i)` for each `i` in `1:n`, and returns `state`. Reverse mode then keeps at most
`snapshots` earlier states and the tape of a few steps, and runs steps again on the binomial schedule.
It does so however much memory is free, where a plain loop is checkpointed only once the tape is full.

`step!` may capture data, which gets its derivative. A replay that does not reproduce the state throws an
`EnzymeRSError`.

```julia
decay(u, rate) = sum(EnzymeRS.checkpointed((u, _) -> u .*= 1 - rate, copy(u), 10_000; snapshots = 20))
gradient(Reverse, decay, [1.0, 2.0], 1.0e-4)
```
"""
function checkpointed(step!::F, state, n::Integer; snapshots::Integer = ndigits(n; base = 2)) where {F}
    snapshots >= 1 || throw(ArgumentError("`snapshots` must be at least 1"))
    Primitive{:checkpointed}()(step!, state, Int(n), Int(min(snapshots, max(n, 1))))
    return state
end

function run_steps(step!::F, state, last::Int, first::Int) where {F}
    for i in first:last
        step!(state, i)
    end
    return nothing
end

(::Primitive{:checkpointed})(step!::F, state, n::Int, ::Int) where {F} = run_steps(step!, state, n, 1)

# The barrier forces run-time dispatch, which makes this a boxed call that reaches `primitive_call`.
overlay(f::Primitive{:checkpointed}, args...) = Base.inferencebarrier(f)(args...)::Nothing

"The loop of `checkpointed`. The objects of its frame are `step!` and the state, and then their shadows lane by lane."
struct Steps <: LoopBody
    site::BoxedSite
    # These are `primitive, step!, state, n, snapshots`.
    operands::Operands
end

is_shadow(steps::Steps, i::Int) = i > 2 && holds_adjoints(levels_of(steps.site), (i - 1) ÷ 2)
is_checked(::Steps, ::Int) = true
checked_words(::Steps) = HAS_ENDED

function call_steps(site::BoxedSite, tape::Tape, operands::Operands, range::UnitRange{Int})
    call = pick(operands, Any[run_steps, 2, 3, nothing, nothing])
    foreach(boxes -> (boxes[4], boxes[5]) = (last(range), first(range)), (call.values, call.lanes...))
    return generic_call(site, tape, call)
end

function iterate!((; site, operands)::Steps, tape::Tape, (; words)::LoopFrame)
    stop = words[STOP]
    call_steps(site, tape, operands, (words[COUNT] + 1):stop)
    words[COUNT], words[HAS_ENDED] = stop, stop == operands[4]
    return nothing
end

# Only reverse mode needs checkpoints, and not while it only advances a loop around this one.
function primitive_call(::Primitive{:checkpointed}, site, tape, operands)
    site.mode === :split && operands[4] > 0 && !tape.account.discards ||
        return call_steps(site, tape, operands, 1:(operands[4]::Int))
    try
        run_offline!(tape, Steps(unguarded_site(site), operands), operands[4], operands[5])
    catch
        # The steps that ran cannot be reversed, so the program may not catch this and go on.
        tape.is_broken |= site.is_guarded
        rethrow()
    end
    push!(tape.pullbacks, ReverseSteps())
    return constant_result(site, tape, nothing)
end

"The first steps are pieces by themselves, to find the size of a step's tape. The very first may include compilation."
const MEASURED_STEPS = 2
"A piece has as many steps as make a tape of this size, or of that of the state if that is larger."
const PIECE_BYTES = 1 << 22

"Runs a loop of `count` steps, and saves the state where the binomial schedule says."
function run_offline!(tape::Tape, steps::Steps, count::Int, capacity::Int)
    (; site, operands), shared = steps, tape.shared
    objects = Any[boxes[i] for boxes in (operands.values, operands.lanes...) for i in 2:3]
    frame = LoopFrame(fill!(Memory{Int}(undef, HAS_ENDED), 0), Core.svec(objects...))
    loop, _ = start_loop(tape, steps, frame, site.config, site.frames, Core.svec(), capacity)
    ledger, step_count, next = ledger_of(tape), 1, 0
    (; pieces, checkpoints) = loop
    while !has_ended(frame)
        tape.shared, tape.account.discards = own_tasks(loop), true
        run_piece!(ledger, tape, loop, min(frame.words[COUNT] + step_count, count), typemax(Int), (0, 0))
        if length(pieces) == MEASURED_STEPS
            size = min(max(PIECE_BYTES, ledger.state_size), room(ledger, tape) ÷ 4)
            step_count = max(size ÷ min(work(loop, 1), work(loop) - work(loop, 1)), 1)
        end
        length(pieces) >= MEASURED_STEPS && !has_ended(frame) || continue
        total = length(pieces) + cld(count - frame.words[COUNT], step_count)
        next_after(position::Int) = position + distance_to_snapshot(total - position, capacity - length(checkpoints))
        next == 0 && (next = next_after(0))
        length(pieces) >= next && length(checkpoints) < capacity || continue
        checkpoint!(ledger, loop, length(pieces), frame)
        next = length(pieces) < total - 1 ? next_after(length(pieces)) : total
    end
    tape.shared = shared
    loop.journal.obstacle === nothing || go_step_by_step!(ledger, loop)
    return end_loop!(ledger, tape, loop, (0, 0))
end

"""
Makes the schedule depend on nothing but the numbers of steps and of snapshots. A loop that calls C may be communicating,
and all processes must then replay in step.
"""
function go_step_by_step!(ledger::Ledger, loop::Loop)
    foreach(i -> drop_checkpoint!(loop, ledger.store, i), length(loop.checkpoints):-1:2)
    (; count, work) = last(loop.pieces)
    copy!(loop.pieces, Piece[Piece(i, i * cld(work, count)) for i in 1:count])
    loop.checkpoint_size = 0
    return nothing
end

"The pullback of `checkpointed`."
struct ReverseSteps end

function (::ReverseSteps)(tape::Tape)
    loop, ledger = tape.beneath::Loop, tape.checkpoints::Ledger
    endings = length(ledger.endings)
    while refill!(loop, tape)
        show_progress!(tape)
        while !isempty(tape.pullbacks)
            run_pullback(pop!(tape.pullbacks), tape)
        end
    end
    # Nothing that the reverse sweep has put back is in the state, so that can be restored at once.
    for (saved, tables) in splice!(ledger.endings, (endings + 1):length(ledger.endings))
        restore!(saved, tables)
        release!(ledger.store, saved.snapshot)
    end
    return nothing
end

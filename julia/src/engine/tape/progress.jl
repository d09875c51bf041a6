# Shows how far a long reverse sweep has come, if `stderr` is a terminal.
#
# The measure is the share of the tape that has been popped, counting the records that checkpoints have dropped. The
# sweep reports it through the tape's floor, which is lowered a step at a time.

"In seconds. Only a forward sweep that has taken `LONG_SWEEP` is watched, since each report is a call of the engine."
const LONG_SWEEP, QUIET_TIME, TIME_PER_LINE = 0.2, 3.0, 0.25
const FLOOR_STEPS = 200

const CLEAR_LINE = "\r\e[K"

"Called as the forward sweep fills the tape."
function watch_progress!(tape::Tape)
    (; account) = tape
    stderr isa Base.TTY && account.progress === nothing && tape.shared === tape.own_shared || return nothing
    account.start_time == 0 && (account.start_time = time())
    time() - account.start_time > LONG_SWEEP || return nothing
    account.progress = Progress(stderr, 0, 0.0, 0.0)
    return set_floor!(tape)
end

"Called as the reverse sweep empties the tape."
function show_progress!(tape::Tape)
    progress = tape.account.progress
    progress === nothing && return nothing
    left = used_bytes(tape) + (tape.checkpoints === nothing ? 0 : work_left(tape.checkpoints)::Int)
    report!(progress, left, time())
    tape.floor = tape.cursor - min(used_bytes(tape), max(progress.total ÷ FLOOR_STEPS, 1))
    return nothing
end

function report!(progress::Progress, left::Int, now::Float64)
    progress.total == 0 && ((progress.total, progress.start_time) = (left, now))
    elapsed, done = now - progress.start_time, 1 - left / max(progress.total, 1)
    elapsed > QUIET_TIME && now - progress.shown_time > TIME_PER_LINE && done > 0 || return nothing
    progress.shown_time = now
    seconds = ceil(Int, min(elapsed * (1 - done) / done, 1.0e9))
    print(progress.stream, CLEAR_LINE, "Reverse sweep: ", floor(Int, 100done), "%, about ", seconds, " s left")
    return nothing
end

function clear_progress!(tape::Tape)
    progress = swapfield!(tape.account, :progress, nothing)::Progress
    progress.shown_time > 0 && print(progress.stream, CLEAR_LINE)
    return nothing
end

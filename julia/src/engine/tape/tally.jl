# Counts the tape's bytes by source line, for `tape_report`. A derivative that is compiled for measuring calls a
# `TapeLine` for each value that it tapes, and after each call.

"The bytes taped so far. What Julia's library tapes is `unclaimed` until it can be charged to the calling user's line."
mutable struct Tally
    const lock::ReentrantLock
    const by_line::Dict{String, Int}
    const seen::IdSet{Any}
    unclaimed::Int
    # The line of each checkpointed loop, and what is to be said of it.
    const loops::Vector{Pair{String, String}}
end

Tally() = Tally(ReentrantLock(), Dict{String, Int}(), IdSet{Any}(), 0, Pair{String, String}[])

"A program that reads its scope, as logging does, would get a shadow of all that an unsealed tally has seen."
const TALLY = Base.ScopedValues.ScopedValue{Sealed}()

with_tally(@nospecialize(body), tally::Tally) = Base.ScopedValues.with(body, TALLY => Sealed(tally))
current_tally() = TALLY[].value::Tally

"Runs `body` without counting its bytes, for a tape that is discarded afterwards."
Base.@nospecializeinfer function unmeasured(@nospecialize(body))
    return isassigned(TALLY) ? with_tally(body, Tally()) : body()
end

function is_library_frame(frame::String)
    file = last(split(frame, " at "))
    return !isabspath(file) && !startswith(file, r"REPL|none|In\[|string(:|$)") ||
        occursin(r"[/\\]stdlib[/\\]v\d|[/\\]share[/\\]julia[/\\]", file)
end

"The line to charge: the innermost frame that is in the user's code, or `nothing` if all are in Julia's library."
struct TapeLine
    frame::Union{Nothing, String}
end

TapeLine(frames::Vector{String}) = TapeLine(get(filter(!is_library_frame, frames), 1, nothing))

"Notes a loop that has run `count` iterations under checkpoints. Without any `snapshots` it has kept its records."
function note_loop!(frames::Vector{String}, count::Int, snapshots::Union{Nothing, Int})
    isassigned(TALLY) && snapshots !== nothing || return nothing
    line, tally = something(TapeLine(frames).frame, "Julia's library"), current_tally()
    @lock tally.lock push!(tally.loops, line => "$count iterations, $snapshots snapshots")
    return nothing
end

function count_bytes!(line::TapeLine, bytes::Int, objects::Vector{Any})
    tally = current_tally()
    @lock tally.lock begin
        tally.unclaimed += bytes + kept_size(objects, tally.seen)
        if line.frame !== nothing && tally.unclaimed > 0
            tally.by_line[line.frame] = get(tally.by_line, line.frame, 0) + tally.unclaimed
            tally.unclaimed = 0
        end
    end
    return nothing
end

(line::TapeLine)(tape::Tape) = count_bytes!(line, tape.wanted, Any[])
(line::TapeLine)(::Tape, @nospecialize(object)) = count_bytes!(line, sizeof(Int), Any[object])

"Counts what a boxed call has pushed, after the first `before` pullbacks."
function count_pullbacks!(site::BoxedSite, tape::Tape, before::Int)
    pushed = tape.pullbacks[(before + 1):end]
    return count_bytes!(TapeLine(site.frames), sizeof(pushed), pushed)
end

"Counts the value that a typed call is about to push."
function count_saved!(site::BoxedSite, @nospecialize(saved))
    bytes, objects = slot_size(typeof(saved))
    return count_bytes!(TapeLine(site.frames), bytes + sizeof(Int) * (1 + objects), Any[saved])
end

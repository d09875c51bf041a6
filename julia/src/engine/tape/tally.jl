# What fills the tape. A derivative that is compiled for measuring calls a `TapeLine` for each value
# that it tapes, and after each call.

"The bytes so far. Those of Julia's library are `unclaimed` until a call returns to the user's code."
mutable struct Tally
    const lock::ReentrantLock
    const by_line::Dict{String, Int}
    const seen::IdSet{Any}
    unclaimed::Int
end

Tally() = Tally(ReentrantLock(), Dict{String, Int}(), IdSet{Any}(), 0)

const TALLY = Base.ScopedValues.ScopedValue{Tally}()

"Runs `body` without counting, for a tape that is dropped again."
function unmeasured(body::F, site::BoxedSite) where {F}
    return is_measured(site.config) ? Base.ScopedValues.with(body, TALLY => Tally()) : body()
end

function is_library_frame(frame::String)
    file = last(split(frame, " at "))
    return !isabspath(file) && !startswith(file, r"REPL|none|In\[|string") ||
        occursin(r"[/\\]stdlib[/\\]v\d|[/\\]share[/\\]julia[/\\]", file)
end

"The innermost of some frames that is in the user's code, or `nothing`."
struct TapeLine
    frame::Union{Nothing, String}
end

TapeLine(frames::Vector{String}) = TapeLine(get(filter(!is_library_frame, frames), 1, nothing))

function count_bytes!(line::TapeLine, bytes::Int, objects::Vector{Any})
    tally = TALLY[]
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

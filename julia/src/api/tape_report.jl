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

"""
    EnzymeRS.tape_report([io,] mode, f, args...)

Runs `f` once, and prints how many bytes each source line puts on the tape of `Reverse` or of a split
reverse mode, with the arrays that this keeps alive. Arguments are as for [`gradient`](@ref), or annotated
as for [`autodiff`](@ref). Their shadows are left alone.
"""
tape_report(mode::Mode, f, args...) = tape_report(stdout, mode, f, args...)

function tape_report(io::IO, mode::Mode, f, args...)
    mode isa AnyReverse || refuse_mode(tape_report, mode, "Use `Reverse`.")
    given = gather(f isa Annotation ? f : Const(f), args...)
    # A return activity changes nothing here.
    call = length(given) > 1 && given[2] isa TypeArgument{<:Annotation} ? (given[1], given[3:end]...) : given
    width = maximum(a -> a isa Batched ? batch_size(a) : 1, call)
    primals = map(a -> a isa Annotation ? primal(a) : a, call)
    shadows = map(call, primals) do a, x
        return a isa Const || !holds_floats(typeof(x)) ? nothing : ntuple(_ -> checked_zero(x), width)
    end
    tally = Tally()
    mutable_objects(Returns(true), Any[primals, shadows], tally.seen)
    Base.ScopedValues.with(TALLY => tally) do
        config = Config{width, strong_zero(mode), false, (), true}()
        R = result_type(primals)
        if mode isa ReverseMode && isconcretetype(R)
            reverse_sweeps(config, R <: Float ? ntuple(_ -> converted(R, 1), width) : nothing, primals, shadows)
        else
            augmented_sweep(config, Val(holds_floats(R)), primals, shadows)
        end
    end
    return print_tally(io, tally)
end

function print_tally(io::IO, tally::Tally)
    lines = collect(tally.by_line)
    tally.unclaimed > 0 && push!(lines, "Julia's library" => tally.unclaimed)
    total = sum(last, lines; init = 0)
    println(io, "The tape holds ", total, " bytes (", Base.format_bytes(total), ").")
    for (frame, bytes) in sort!(lines; by = line -> (-last(line), first(line)))
        println(io, lpad(bytes, 14), lpad(round(Int, 100 * bytes / total), 5), "%  ", frame)
    end
    return nothing
end

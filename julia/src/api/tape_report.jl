"""
    EnzymeRS.tape_report([io,] mode, f, args...)

Runs `f` once, and prints how many bytes the costliest source lines put on the tape of `Reverse` or of a split
reverse mode, with the arrays that this keeps alive, and which loops were checkpointed. Arguments are as for [`gradient`](@ref), or annotated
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
    with_tally(tally) do
        config = Config{width, strong_zero(mode), false, (), true}()
        R = result_type(primals)
        if mode isa ReverseMode && isconcretetype(R)
            reverse_sweeps(
                config,
                R <: Float ? ntuple(_ -> converted(R, 1), width) : nothing,
                primals,
                shadows,
                Val(false),
            )
        else
            augmented_sweep(config, Val(holds_floats(R)), primals, shadows)
        end
    end
    return print_tally(io, tally)
end

const MOST_REPORTED_LINES = 20

function print_tally(io::IO, tally::Tally)
    lines = collect(tally.by_line)
    tally.unclaimed > 0 && push!(lines, "Julia's library" => tally.unclaimed)
    total = sum(last, lines; init = 0)
    println(io, "The tape holds ", total, " bytes (", Base.format_bytes(total), ").")
    sort!(lines; by = line -> (-last(line), first(line)))
    if length(lines) > MOST_REPORTED_LINES
        rest = splice!(lines, MOST_REPORTED_LINES:length(lines))
        push!(lines, "$(length(rest)) other lines" => sum(last, rest))
    end
    for (frame, bytes) in lines
        println(io, lpad(bytes, 14), lpad(round(Int, 100 * bytes / total), 5), "%  ", frame)
    end
    for (frame, summary) in unique(first, tally.loops)
        println(io, "Checkpointed: the loop around ", frame, " (", summary, ")")
    end
    return nothing
end

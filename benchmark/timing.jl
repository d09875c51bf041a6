# What the benchmarks share.

using Printf

"""
The least time of each function, in seconds. They take turns, so that all meet the same noise, and
each runs a few times in a row, so that it meets its own data in the cache.
"""
function least_times(runs...; seconds::Real = 3)
    foreach(run -> run(), runs)
    least, deadline = map(_ -> Inf, runs), time() + seconds
    for round in 1:100
        least = min.(least, map(run -> minimum(_ -> @elapsed(run()), 1:3), runs))
        round >= 3 && time() > deadline && break
    end
    return least
end

"The same in processor time, for runs that are longer than a time slice of a busy machine."
function least_processor_times(runs...; rounds::Int = 40)
    now() = ccall(:clock, Clong, ()) / 1.0e6
    elapsed(run) = (start = now(); run(); now() - start)
    return reduce((a, b) -> min.(a, b), (map(elapsed, runs) for _ in 1:rounds))
end

"`n` irregular values between `-scale` and `scale`."
spread(n::Int, scale::Real = 1.0) = [scale * sin(0.7i^2 + 0.3) for i in 1:n]

"Prints a row of a Markdown table. Floats get three digits."
function print_row(cells...)
    text(cell) = cell isa AbstractFloat ? rstrip(@sprintf("%#.3g", cell), '.') : string(cell)
    shown(cell) = cell isa AbstractFloat && cell >= 999.5 ? string(round(Int, cell)) : text(cell)
    println("| ", join(map(shown, cells), " | "), " |")
    return flush(stdout)
end

function print_header(names::String...)
    print_row(names...)
    return println("|---|", "--:|"^(length(names) - 1))
end

"The entries of `cases` whose function the command line names, or all of them."
function selected(cases::Vector, names::Vector{String})
    unknown = setdiff(names, [string(case.f) for case in cases])
    isempty(unknown) || error("there is no benchmark $(first(unknown))")
    return filter(case -> isempty(names) || string(case.f) in names, cases)
end

# Times the gradients of programs in everyday styles: small calls, allocations, constants, dispatch and tasks.
#
#     scripts/julia benchmark/styles.jl [PROGRAM...]

using EnzymeRS

include("timing.jl")
include("workloads/styles.jl")

"Each timing is at least this long, so that a program pays for the collection of its own garbage."
const SHORTEST_SECONDS = 0.04

function repeated(run::F, calls::Int) where {F}
    return () -> foreach(_ -> Base.donotdelete(run()), 1:calls)
end

function calls_to_time(run)
    calls = 1
    while only(least_processor_times(repeated(run, calls); rounds = 2)) < SHORTEST_SECONDS
        calls *= 3
    end
    return calls
end

"Compares the slope along one direction with a finite difference."
function check(name::String, f, x::Vector{Float64})
    direction, step = sin.(1.3 .* eachindex(x)), 1.0e-7
    slope = (f(x + step * direction) - f(x - step * direction)) / 2step
    isapprox(dot(only(gradient(Reverse, f, x)), direction), slope; rtol = 2.0e-3) || error("`$name` has a wrong slope")
    return nothing
end

function report(name::String, f::F, x::Vector{Float64}) where {F}
    check(name, f, x)
    # The barrier keeps the compiler from moving the call out of the loop.
    dx, input = zero(x), Ref(x)
    runs = (() -> f(Base.compilerbarrier(:const, input)[]), () -> gradient!(Reverse, dx, f, input[]))
    calls = map(calls_to_time, runs)
    plain, both = least_processor_times(map(repeated, runs, calls)...; rounds = 5) ./ calls
    print_row("`$name`", 1.0e6plain, 1.0e6both, both / plain)
    return both / plain
end

unknown = setdiff(ARGS, [style.name for style in STYLES])
isempty(unknown) || error("there is no benchmark $(first(unknown))")
print_header("Program", "Plain (µs)", "Gradient (µs)", "Ratio")
ratios = [report(style...) for style in STYLES if isempty(ARGS) || style.name in ARGS]
print_row("geometric mean", "", "", exp(mean(log, ratios)))

# How time and memory grow with the number of tasks, the length of a splat, the depth of a recursion by run-time
# dispatch, and the size of constant data that is not read.
#
#     scripts/julia benchmark/growth.jl

using EnzymeRS

include("timing.jl")

tasks(x, n::Int) = sum(task -> fetch(task)::Float64, [Threads.@spawn(x[1] * sin(x[2] * i)) for i in 1:n])

splat(x, n::Int) = sum(abs2, vcat([x .* i for i in 1:n]...))

recursion(x, n::Int) = n == 0 ? x[1] : x[2] * Base.inferencebarrier(recursion)(x, n - 1)::Float64 + x[1]

struct Settings
    rate::Any
    rows::Any
end

unread_rows(x, settings::Settings) = sum(i -> settings.rate * sum(abs2, x .* settings.rows[i]), 1:50)::Float64

settings(n::Int) = Settings(0.3, [[v, 2v] for v in spread(n)])

function main()
    print_header("Program", "Size", "Function (ms)", "First gradient (ms)", "Gradient (ms)", "Allocated (MB)")
    x = [1.1, 0.5]
    cases = (
        (tasks, identity, 10_000),
        (splat, identity, 400),
        (recursion, identity, 3000),
        (unread_rows, settings, 100_000),
    )
    for (f, argument, size) in cases
        # The derivative is compiled for another size, so that a first gradient shows what a new size costs.
        gradient(Reverse, f, x, Const(argument(50)))
        for n in (size, 10size)
            data = argument(n)
            run() = gradient(Reverse, f, x, Const(data))
            (first,) = least_processor_times(run; rounds = 1)
            plain, derived = least_processor_times(() -> f(x, data), run; rounds = 5)
            print_row(f, n, 1000plain, 1000first, 1000derived, @allocated(run()) / 1.0e6)
        end
    end
end

main()

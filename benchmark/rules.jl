# The time that a call of a scalar rule takes in a loop.
#
#     scripts/julia benchmark/rules.jl

using EnzymeRS

include("timing.jl")

const COUNT = 10_000

square(x) = x * x
EnzymeRules.@easy_rule(square(x), (2x,))

function total(xs)
    sum = 0.0
    for x in xs
        sum += square(x)
    end
    return sum
end

x = Duplicated(spread(COUNT), ones(COUNT))
times = least_processor_times(() -> autodiff(Forward, total, x), () -> autodiff(Reverse, total, x))
print_header("Mode", "One call (ns)")
foreach((name, time) -> print_row(name, 1.0e9 * time / COUNT), ("forward", "reverse"), times)

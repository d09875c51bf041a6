# The time that a call of a scalar rule takes in a loop.
#
#     scripts/julia benchmark/rules.jl

using EnzymeRS, Printf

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

for (name, mode) in ("forward" => Forward, "reverse" => Reverse)
    x = Duplicated(collect(range(0, 1, COUNT)), ones(COUNT))
    seconds = minimum(@elapsed(autodiff(mode, total, x)) for _ in 1:200)
    @printf("%s: %.0f ns a call\n", name, 1.0e9 * seconds / COUNT)
end

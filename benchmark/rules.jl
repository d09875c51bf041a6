# The time that a call of a scalar rule takes in a loop.
#
#     scripts/julia benchmark/rules.jl

using EnzymeRS, EnzymeRS.EnzymeRules

include("timing.jl")

const COUNT = 10_000

easy_square(x) = x * x
EnzymeRules.@easy_rule(easy_square(x), (2x,))

square(x) = x * x
EnzymeRules.forward(config, ::Const{typeof(square)}, RT, x::Duplicated) = Duplicated(square(x.val), 2x.val * x.dval)
function EnzymeRules.augmented_primal(config, ::Const{typeof(square)}, RT, x::Active)
    return AugmentedReturn(square(x.val), nothing, nothing)
end
EnzymeRules.reverse(config, ::Const{typeof(square)}, dy::Active, tape, x::Active) = (2x.val * dy.val,)

powers(x) = (x * x, x * x * x)
function EnzymeRules.forward(config, ::Const{typeof(powers)}, RT, x::Duplicated)
    return Duplicated(powers(x.val), (2x.val * x.dval, 3x.val^2 * x.dval))
end
function EnzymeRules.augmented_primal(config, ::Const{typeof(powers)}, RT, x::Active)
    return AugmentedReturn(powers(x.val), nothing, nothing)
end
function EnzymeRules.reverse(config, ::Const{typeof(powers)}, dy::Active, tape, x::Active)
    return (2x.val * dy.val[1] + 3x.val^2 * dy.val[2],)
end

function total(f::F, xs) where {F}
    sum = 0.0
    for x in xs
        sum += f(x)
    end
    return sum
end

x = Duplicated(spread(COUNT), ones(COUNT))
print_header("Rule", "Forward (ns)", "Reverse (ns)")
for (name, f) in (("`@easy_rule`", easy_square), ("in full", square), ("in full, of a tuple", sum ∘ powers))
    times = least_processor_times(
        () -> autodiff(Forward, total, Const(f), x),
        () -> autodiff(Reverse, total, Const(f), x),
    )
    print_row(name, (1.0e9 .* times ./ COUNT)...)
end

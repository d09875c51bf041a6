# Constant arrays mixed with active ones.
# Bounds checks: forced, default

using Test, Main.Support

# Data held in constant global arrays.
const TIMES = [0.0, 0.5, 1.0, 2.0, 4.0]
const COUNTS = [2.1, 1.6, 1.3, 0.8, 0.45]
decay_misfit(x) = sum(abs2, x[1] .* exp.(-x[2] .* TIMES) .+ x[3] .- COUNTS)
@testset "const_global_data" check_gradient(decay_misfit, [1.5, 0.7, 0.2])

# A comprehension over constant data captures a variable scalar.
spread(μ, data) = sum([(d - μ)^2 for d in data])
@testset "comprehension_over_data" check_gradient(x -> spread(x[1], COUNTS) / x[2] + spread(x[2], x), [1.1, 0.6])

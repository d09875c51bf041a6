# Second derivatives of programs with loops, memory and dynamic calls.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support
using LinearAlgebra: axpy!, dot, norm

const X = wave(6; shift = 1.5)

function diffusion(x)
    u, next, steps = copy(x), zero(x), 0
    while sum(abs2, u) > 1 && (steps += 1) < 20
        for i in 2:(length(u) - 1)
            next[i] = 0.9u[i] + 0.05x[1] * (u[i - 1] - 2u[i] + u[i + 1]) * tanh(u[i])
        end
        u, next = next, u
    end
    return sum(abs2, u)
end

@testset "loops that overwrite memory" check_hessian(diffusion, X)

@noinline power(x, n) = n == 0 ? (1.0, x) : (r = power(sin(x), n - 1); (r[1] * x, r[2]))

function growing(x)
    parts = Vector{Float64}[]
    for (i, value) in enumerate(x)
        push!(parts, [power(value, i)...])
    end
    return sum(prod, parts)^2
end

@testset "calls, recursion and allocation" check_hessian(growing, X; nested = false)

const SCRATCH = zeros(6)

function buffered(buffer)
    return x -> (buffer .= x.^2; SCRATCH .= buffer .* x[1]; sum(SCRATCH .* buffer))
end

@testset "constant buffers" check_hessian(buffered(zeros(6)), X)

mutable struct Account
    total::Any
end

function untyped(x)
    account, table = Account(0), IdDict{Symbol, Any}(:square => x[1]^2)
    for item in deepcopy(Any[x[2], (x[3], 2), [x[4]]])
        account.total += first(item) * table[:square]
    end
    return account.total * x[5]
end

@testset "run-time dispatch" check_hessian(untyped, X)

function handled(x)
    total = x[1]^2
    try
        total *= x[2]
        total += sqrt(-total * x[3])
    catch e
        total *= e.val
    end
    return total
end

@testset "exceptions" check_hessian(handled, X; nested = false)

spawned(x) = prod(fetch, [Threads.@spawn(sin(x[i] * x[1])) for i in 1:3])::Float64

@testset "tasks" check_hessian(spawned, X; nested = false)

function level_one(x)
    y = axpy!(x[1], x, x.^2)
    return dot(x, y) * norm(repeat(y, 6))
end

@testset "BLAS level 1" check_hessian(level_one, X; nested = false)

@testset "derivatives in a loop" begin
    function descend(x)
        position = x[1:2]
        for _ in 1:20
            position .-= 0.05 .* gradient(Reverse, p -> x[3] * sum(cosh, p) + x[4] * p[1] * p[2], position)[1]
        end
        return sum(abs2, position)
    end
    @test gradient(Forward, descend, X; chunk = Val(2))[1] ≈ finite_gradient(descend, X)

    function residual(weights)
        network(t) = sum(weights[i] * tanh(weights[i + 3] * t) for i in 1:3)
        slope(t) = autodiff(Forward, network, Duplicated(t, 1.0))[1]
        curvature(t) = autodiff(Forward, slope, Duplicated(t, 1.0))[1]
        return sum(t -> (curvature(t) + network(t))^2, 0:0.1:1)
    end
    @test gradient(Reverse, residual, X)[1] ≈ finite_gradient(residual, X)
end

# Five problems of the GradBench suite, written from their mathematical definitions.

"Half the squared error of a polynomial that is fitted to the sign function at `n` points."
function llsq(coefficients::Vector, n::Int)
    return sum(range(-1, 1; length = n)) do t
        fitted, power = 0.0, 1.0
        for c in coefficients
            fitted += c * power
            power *= t
        end
        return (sign(t) - fitted)^2
    end /
        2
end

llsq_case(scale::Int) = (spread(128), 1024scale)

"The logarithm of a sum of exponentials."
function lse(x::AbstractVector)
    largest = maximum(x)
    return largest + log(sum(v -> exp(v - largest), x))
end

lse_case(scale::Int) = (spread(20_000scale),)

"The last component at time 2 of `y[1]' = x[1]`, `y[i]' = x[i] y[i-1]`, by classical Runge-Kutta steps."
function ode(x::Vector, steps::Int)
    function slope!(k, y)
        k[1] = x[1]
        @views k[2:end] .= x[2:end] .* y[1:(end - 1)]
        return k
    end
    y, trial, k1, k2, k3, k4 = ntuple(_ -> zero(x), 6)
    h = 2 / steps
    for _ in 1:steps
        slope!(k1, y)
        slope!(k2, trial .= y .+ h / 2 .* k1)
        slope!(k3, trial .= y .+ h / 2 .* k2)
        slope!(k4, trial .= y .+ h .* k3)
        @. y += h / 6 * (k1 + 2k2 + 2k3 + k4)
    end
    return y[end]
end

ode_case(scale::Int) = (1.5 .+ spread(1000), 20scale)

"The minor of the rows from `row` on and of the columns that are not `used`."
function minor(matrix::Matrix, row::Int, used::Vector{Bool})
    row > size(matrix, 1) && return 1.0
    total, sign = 0.0, 1.0
    for column in eachindex(used)
        used[column] && continue
        used[column] = true
        total += sign * matrix[row, column] * minor(matrix, row + 1, used)
        used[column], sign = false, -sign
    end
    return total
end

"The determinant by expansion in minors."
det(matrix::Matrix) = minor(matrix, 1, fill(false, size(matrix, 2)))

# The next size takes nine times the work.
det_case(scale::Int) = (n = scale == 1 ? 8 : 9; (reshape(spread(n^2), n, n),))

"""
The log-likelihood of a Gaussian mixture with a Wishart prior, without its constant terms. A column of
`factors` holds the logarithms of the diagonal of a triangular factor of a precision, and then its other entries.
"""
function gmm((; weights, means, factors), points::Matrix)
    d = size(points, 1)
    diagonals, log_determinants = exp.(factors[1:d, :]), vec(sum(view(factors, 1:d, :); dims = 1))
    centred, scaled, terms = zeros(d), zeros(d), similar(weights)
    total = 0.0
    for point in eachcol(points)
        for k in eachindex(weights)
            @views centred .= point .- means[:, k]
            @views scaled .= diagonals[:, k] .* centred
            entry = d
            for i in 1:d, j in (i + 1):d
                scaled[j] += factors[entry += 1, k] * centred[i]
            end
            terms[k] = weights[k] + log_determinants[k] - sum(abs2, scaled) / 2
        end
        total += lse(terms)
    end
    prior = (sum(abs2, diagonals) + sum(abs2, view(factors, (d + 1):size(factors, 1), :))) / 2
    return total - size(points, 2) * lse(weights) - prior
end

function gmm_case(scale::Int)
    parameters = (
        weights = spread(25),
        means = reshape(spread(250), 10, :),
        factors = reshape(spread(55 * 25, 0.5), 55, :),
    )
    return (parameters, reshape(reverse(spread(1000scale)), 10, :))
end

const GRADBENCH = [
    (f = llsq, arguments = llsq_case),
    (f = lse, arguments = lse_case),
    (f = ode, arguments = ode_case),
    (f = det, arguments = det_case),
    (f = gmm, arguments = gmm_case),
]

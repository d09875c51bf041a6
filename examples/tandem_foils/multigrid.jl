# Geometric multigrid for the pressure equation ∇⋅(w ∇p) = source, on cells of size one.

"Every field has this many layers of ghost cells."
const GHOSTS = 2

field(::Type{T}, cells::Dims{2}) where {T} = zeros(T, cells .+ 2GHOSTS)
interior(a::Matrix, d::Int) = (1 + GHOSTS):(size(a, d) - GHOSTS)

"One grid. `wx[i, j]` and `wy[i, j]` weigh the left and the lower face of a cell."
struct Level{T}
    p::Matrix{T}
    source::Matrix{T}
    wx::Matrix{T}
    wy::Matrix{T}
    inverse_diagonal::Matrix{T}
end

"Grids from `cells` down, each half as fine as the one before."
function hierarchy(::Type{T}, cells::Dims{2}) where {T}
    levels = [Level{T}(ntuple(_ -> field(T, cells), 5)...)]
    while all(iseven, cells)
        cells = cells .÷ 2
        push!(levels, Level{T}(ntuple(_ -> field(T, cells), 5)...))
    end
    return levels
end

"The first of the two fine indices that make up a coarse one."
fine_index(i::Int) = 2i - GHOSTS - 1

"Carries the weights of the finest grid over to all the others."
function update_weights!(levels::Vector{<:Level})
    for k in 2:length(levels)
        fine, (; p, wx, wy) = levels[k - 1], levels[k]
        @inbounds for j in interior(p, 2), i in (1 + GHOSTS):(size(p, 1) - GHOSTS + 1)
            m, n = fine_index(i), fine_index(j)
            wx[i, j] = (fine.wx[m, n] + fine.wx[m, n + 1]) / 2
            wy[i, j] = (fine.wy[m, n] + fine.wy[m + 1, n]) / 2
        end
    end
    for (; p, wx, wy, inverse_diagonal) in levels
        @inbounds for j in interior(p, 2), i in interior(p, 1)
            inverse_diagonal[i, j] = inv(wx[i, j] + wx[i + 1, j] + wy[i, j] + wy[i, j + 1])
        end
    end
    return nothing
end

Base.@propagate_inbounds function residual((; p, source, wx, wy)::Level, i::Int, j::Int)
    across = wx[i, j] * (p[i - 1, j] - p[i, j]) + wx[i + 1, j] * (p[i + 1, j] - p[i, j])
    upward = wy[i, j] * (p[i, j - 1] - p[i, j]) + wy[i, j + 1] * (p[i, j + 1] - p[i, j])
    return source[i, j] - across - upward
end

"One red-black Gauss-Seidel sweep."
function smooth!(level::Level)
    (; p, inverse_diagonal) = level
    rows = interior(p, 1)
    @inbounds for colour in 0:1, j in interior(p, 2)
        for i in (first(rows) + (j + colour) % 2):2:last(rows)
            p[i, j] -= residual(level, i, j) * inverse_diagonal[i, j]
        end
    end
    return nothing
end

function v_cycle!(levels::Vector{<:Level}, k::Int = 1)
    fine = levels[k]
    if k == length(levels)
        foreach(_ -> smooth!(fine), 1:40)
        return nothing
    end
    coarse = levels[k + 1]
    smooth!(fine)
    @inbounds for j in interior(coarse.p, 2), i in interior(coarse.p, 1)
        m, n = fine_index(i), fine_index(j)
        # The sweep has just cleared the residuals of the other two cells.
        coarse.source[i, j] = residual(fine, m + 1, n) + residual(fine, m, n + 1)
        coarse.p[i, j] = 0
    end
    v_cycle!(levels, k + 1)
    @inbounds for j in interior(fine.p, 2), i in interior(fine.p, 1)
        fine.p[i, j] += coarse.p[(i + GHOSTS + 1) ÷ 2, (j + GHOSTS + 1) ÷ 2]
    end
    smooth!(fine)
    return nothing
end

"Improves `levels[1].p` until the root mean square of the residual is below `tolerance`."
function solve!(levels::Vector{<:Level}, tolerance::Real)
    finest = levels[1]
    cells = CartesianIndices((interior(finest.p, 1), interior(finest.p, 2)))
    for _ in 1:100
        v_cycle!(levels)
        squares = sum(I -> @inbounds(residual(finest, I[1], I[2]))^2, cells)
        squares < tolerance^2 * length(cells) && return nothing
    end
    return error("the pressure solver did not converge")
end

# Incompressible flow past immersed bodies, on a staggered grid. Lengths are in cells, and the
# stream enters from the left at speed one, between two slip walls.

include("multigrid.jl")

"`u[i, j]` lies on the left face of a cell, and `v[i, j]` on the lower one."
mutable struct Flow{T}
    const u::Matrix{T}
    const v::Matrix{T}
    # The accelerations of `u` and `v`, without pressure, at the last step.
    const du::Matrix{T}
    const dv::Matrix{T}
    # The velocity of the bodies.
    const body_u::Matrix{T}
    const body_v::Matrix{T}
    const scratch::NTuple{2, Matrix{T}}
    # On the finest level, the weight of a face is the share of it that is fluid.
    const levels::Vector{Level{T}}
    const viscosity::T
    time::T
    last_step::T
end

function Flow(cells::Dims{2}, viscosity::T) where {T}
    u, v, du, dv, body_u, body_v, scratch... = ntuple(_ -> field(T, cells), 8)
    fill!(u, 1)
    levels = hierarchy(T, cells)
    return Flow{T}(u, v, du, dv, body_u, body_v, scratch, levels, viscosity, 0, Inf)
end

"The share of fluid at a signed distance from a surface. It is never zero, so pressure is defined."
function fluid_share(distance::T) where {T}
    s = clamp(distance, -1, 1)
    return T(0.01) + T(0.99) * (2 + 3s - s^3) / 4
end

"Marks the bodies on the grid. `body(x, y)` gives the signed distance and the velocity there."
function immerse!(flow::Flow{T}, bodies) where {T}
    (; wx, wy) = flow.levels[1]
    columns, rows = interior(wx, 1), interior(wx, 2)
    wx[columns[2:end], rows] .= 1
    wy[columns, rows[2:end]] .= 1
    # The pressure is zero at the outlet, half a cell from the last centre.
    wx[last(columns) + 1, rows] .= 2
    for body in bodies, j in rows[2:end], i in columns[2:end]
        x, y = T(i - GHOSTS - 1), T(j - GHOSTS - 1)
        is_near(body, x, y) || continue
        distance, u, _ = body(x, y + T(0.5))
        distance < 1 && ((wx[i, j], flow.body_u[i, j]) = (fluid_share(distance), u))
        distance, _, v = body(x + T(0.5), y)
        distance < 1 && ((wy[i, j], flow.body_v[i, j]) = (fluid_share(distance), v))
    end
    return update_weights!(flow.levels)
end

"The flux of momentum between the middle two of four values: third-order upwind, and viscous."
@inline function flux(speed, viscosity, a, b, c, d)
    central, damping = 7 * (b + c) - (a + d), (d - a) - 3 * (c - b)
    return (speed * central + abs(speed) * damping) / 12 - viscosity * (c - b)
end

"Stores the acceleration of the velocity component `q`, which points along `along`."
function accelerate!(rate::Matrix, q::Matrix, along::CartesianIndex{2}, flow::Flow)
    cells = CartesianIndices((interior(q, 1), interior(q, 2)))
    fill!(rate, 0)
    for (carrier, e) in ((flow.u, CartesianIndex(1, 0)), (flow.v, CartesianIndex(0, 1)))
        @inbounds for I in first(cells):(last(cells) + e)
            speed = (carrier[I] + carrier[I - along]) / 2
            through = flux(speed, flow.viscosity, q[I - 2e], q[I - e], q[I], q[I + e])
            rate[I] += through
            rate[I - e] -= through
        end
    end
    return nothing
end

function fill_ghosts!((; u, v)::Flow)
    columns, rows = interior(u, 1), interior(u, 2)
    for j in rows
        u[end, j] = u[end - 1, j]
        v[end, j] = v[end - 1, j] = v[last(columns), j]
        v[1, j] = v[2, j] = v[first(columns), j]
    end
    for i in axes(u, 1), k in 1:GHOSTS
        u[i, k], u[i, end + 1 - k] = u[i, first(rows)], u[i, last(rows)]
    end
    return nothing
end

"The longest step that is stable. A high norm stands for the top speed, because it is smooth."
function stable_step((; u, v, viscosity)::Flow{T}) where {T}
    powers = zero(T)
    @inbounds @simd for i in eachindex(u)
        powers += (((u[i]^2 + v[i]^2)^2)^2)^2
    end
    return T(0.7) / (powers^T(1 / 16) + 8viscosity)
end

"""
Advances the flow by `step` to where `bodies` then are, with the Adams-Bashforth rule and a
projection. Returns the momentum that the bodies gave the fluid downstream.
"""
function advance!(flow::Flow{T}, bodies, step::T, tolerance::Real) where {T}
    (; u, v, du, dv, body_u, body_v, levels) = flow
    (; p, source, wx, wy), (new_du, new_dv) = levels[1], flow.scratch
    columns, rows = interior(u, 1), interior(u, 2)
    accelerate!(new_du, u, CartesianIndex(1, 0), flow)
    accelerate!(new_dv, v, CartesianIndex(0, 1), flow)
    immerse!(flow, bodies)

    # Each face blends the fluid's velocity with the body's.
    impulse, lag = zero(T), step / 2flow.last_step
    @inbounds for j in rows, i in columns[2:end]
        free = u[i, j] + step * (new_du[i, j] + lag * (new_du[i, j] - du[i, j]))
        push = (1 - wx[i, j]) * (body_u[i, j] - free)
        u[i, j], du[i, j] = free + push, new_du[i, j]
        impulse += push
    end
    @inbounds for j in rows[2:end], i in columns
        free = v[i, j] + step * (new_dv[i, j] + lag * (new_dv[i, j] - dv[i, j]))
        v[i, j], dv[i, j] = free + (1 - wy[i, j]) * (body_v[i, j] - free), new_dv[i, j]
    end
    outlet = last(columns) + 1
    for j in rows
        u[outlet, j] += step * (u[outlet - 1, j] - u[outlet, j])
    end

    # `p` is the pressure times the step.
    @inbounds for j in rows, i in columns
        source[i, j] = u[i + 1, j] - u[i, j] + v[i, j + 1] - v[i, j]
    end
    solve!(levels, tolerance)
    @inbounds for j in rows, i in (first(columns) + 1):outlet
        slope = p[i, j] - p[i - 1, j]
        u[i, j] -= wx[i, j] * slope
        impulse += max(1 - wx[i, j], 0) * slope
    end
    @inbounds for j in rows, i in columns
        v[i, j] -= wy[i, j] * (p[i, j] - p[i, j - 1])
    end
    fill_ghosts!(flow)
    flow.time, flow.last_step = flow.time + step, step
    return impulse
end

"The vorticity at the lower left corner of each cell."
function vorticity((; u, v)::Flow)
    return [v[i, j] - v[i - 1, j] - u[i, j] + u[i, j - 1] for i in interior(u, 1), j in interior(u, 2)]
end

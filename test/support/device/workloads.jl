# Kernels of the kinds that simulations and models use, for NVPTX. They write `y`.

"A step of nonlinear diffusion on a square with `side` points, in blocks of `Rows` rows."
@inline function heat_kernel!(gpu::Launch, y, x, side::Int, ::Val{Rows}) where {Rows}
    across = (side + threads(gpu) - 1) ÷ threads(gpu)
    i = Base.srem_int(block(gpu) - 1, across) * threads(gpu) + thread(gpu)
    j = Base.sdiv_int(block(gpu) - 1, across) * Rows + thread_row(gpu)
    (i <= side && j <= side) || return nothing
    at = i + side * (j - 1)
    u = x[at]
    if 1 < i < side && 1 < j < side
        u += u * (x[at - 1] + x[at + 1] + x[at - side] + x[at + side] - 4u) / 8
    end
    y[at] = u
    return nothing
end

function heat_reference(x, side::Int, ::Val)
    y = copy(x)
    for j in 2:(side - 1), at in (2:(side - 1)) .+ side * (j - 1)
        y[at] += x[at] * (x[at - 1] + x[at + 1] + x[at - side] + x[at + side] - 4x[at]) / 8
    end
    return y
end

@inline function periodic_neighbours(x, i::Int, j::Int, k::Int, side::Int)
    up, down = Base.Fix2(periodic_next, side), Base.Fix2(periodic_previous, side)
    @inline at(i, j, k) = x[i + side * (j - 1 + side * (k - 1))]
    along_i, along_j = at(up(i), j, k) + at(down(i), j, k), at(i, up(j), k) + at(i, down(j), k)
    return at(i, j, k) * (along_i + along_j + at(i, j, up(k)) + at(i, j, down(k)))
end

@inline periodic_next(i::Int, side::Int) = ifelse(i == side, 1, i + 1)
@inline periodic_previous(i::Int, side::Int) = ifelse(i == 1, side, i - 1)

"A periodic stencil on a cube. It finds its point from a linear index, as KernelAbstractions does."
@inline function cube_kernel!(gpu::Launch, y, x, side::Int)
    index(gpu) <= length(y) || return nothing
    i, j, k = Tuple(@inbounds CartesianIndices((side, side, side))[index(gpu)])
    y[i + side * (j - 1 + side * (k - 1))] = periodic_neighbours(x, i, j, k, side)
    return nothing
end

cube_reference(x, side::Int) = vec([periodic_neighbours(x, i, j, k, side) for i in 1:side, j in 1:side, k in 1:side])

"A sparse matrix times `x`. The matrix has the same number of entries in each row."
@inline function gather_kernel!(gpu::Launch, y, entries, x, columns)
    at, total = index(gpu), zero(eltype(y))
    at <= length(y) || return nothing
    while at <= length(entries)
        total += entries[at] * x[Int(columns[at])]
        at += length(y)
    end
    y[index(gpu)] = total
    return nothing
end

gather_reference(entries, x, columns) = vec(sum(reshape(entries .* x[columns], length(x), :); dims = 2))

"Four columns for each of `n` rows: scattered near the diagonal, or the same for a run of rows."
function sparse_columns(n::Int)::Vector{Int32}
    scattered(i, k) = mod1(i + (i * k * 2654435761) >> 7 & 1023, n)
    return [k == 4 ? cld(i, 5) : scattered(i, k) for k in 1:4 for i in 1:n]
end

"The potential at `points` of `bodies`, which have three coordinates and a mass, in shared tiles."
@inline function nbody_kernel!(gpu::Launch, y, points, bodies)
    tile, t, i = shared(eltype(y), Val(4 * threads(gpu))), thread(gpu), index(gpu)
    p1, p2, p3 = points[3i - 2], points[3i - 1], points[3i]
    total, start = zero(eltype(y)), 0
    while start < length(bodies)
        for k in 0:3
            tile[t + k * threads(gpu)] = bodies[start + t + k * threads(gpu)]
        end
        barrier(gpu)
        for j in 1:threads(gpu)
            d1, d2, d3 = tile[4j - 3] - p1, tile[4j - 2] - p2, tile[4j - 1] - p3
            total += tile[4j] * math(gpu, Val(:rsqrt), d1 * d1 + d2 * d2 + d3 * d3 + 1)
        end
        barrier(gpu)
        start += 4 * threads(gpu)
    end
    y[i] = total
    return nothing
end

function nbody_reference(points, bodies)
    function term(i, j)
        d1, d2 = bodies[j] - points[i], bodies[j + 1] - points[i + 1]
        return bodies[j + 3] / sqrt(d1^2 + d2^2 + (bodies[j + 2] - points[i + 2])^2 + 1)
    end
    return [sum(j -> term(i, j), 1:4:length(bodies)) for i in 1:3:length(points)]
end

"Combines a value of each lane of a warp, and gives the result to all."
@inline function across_warp(combine::F, gpu::Launch, value) where {F}
    distance = 16
    while distance > 0
        value = @inline combine(value, shuffle(gpu, Val(:bfly), value, distance))
        distance >>= 1
    end
    return value
end

@inline larger(a, b) = ifelse(a > b, a, b)

"A warp takes the softmax of a row of `32 * steps` elements."
@inline function softmax_kernel!(gpu::Launch, y, x, steps::Int)
    start = 32 * steps * ((index(gpu) - 1) >> 5) + (thread(gpu) - 1) & 31 - 31
    top, total = typemin(eltype(y)), zero(eltype(y))
    for k in 1:steps
        top = larger(top, x[start + 32k])
    end
    top = across_warp(larger, gpu, top)
    for k in 1:steps
        total += math(gpu, Val(:exp), x[start + 32k] - top)
    end
    scale = 1 / across_warp(+, gpu, total)
    for k in 1:steps
        y[start + 32k] = scale * math(gpu, Val(:exp), x[start + 32k] - top)
    end
    return nothing
end

function softmax_reference(x, steps::Int)
    powers = exp.(reshape(x, 32 * steps, :))
    return vec(powers ./ sum(powers; dims = 1))
end

"Neighbouring threads differ in their trip counts and in their branches."
@inline function relax(x, i::Int)
    s = x
    for _ in 0:(7i & 15)
        s += x
        s = (s > 1 ? 4 * sqrt(s) - 3 : s * s) / 4
    end
    return s
end

@inline function divergent_kernel!(gpu::Launch, y, x)
    i = index(gpu)
    i <= length(y) && (y[i] = relax(x[i], i))
    return nothing
end

divergent_reference(x) = relax.(x, eachindex(x))

"All threads read the same few parameters."
@inline function polynomial_kernel!(gpu::Launch, y, coefficients, x)
    i, total = index(gpu), zero(eltype(y))
    i <= length(y) || return nothing
    for k in eachindex(coefficients)
        total = total * x[i] + coefficients[k]
    end
    y[i] = total
    return nothing
end

polynomial_reference(coefficients, x) = [foldl((total, c) -> total * v + c, coefficients) for v in x]

"The same two parameters for all elements, of which each thread takes every `stride`th."
@inline function affine_kernel!(gpu::Launch, y, weights, x, stride::Int)
    i = index(gpu)
    while i <= length(y)
        y[i] = weights[1] * x[i] + weights[2]
        i += stride
    end
    return nothing
end

affine_reference(weights, x, ::Int) = weights[1] .* x .+ weights[2]

"`y = a * x`, with a thread for each row."
@inline function matvec_kernel!(gpu::Launch, y, a, x)
    i, total = index(gpu), zero(eltype(y))
    i <= length(y) || return nothing
    for j in eachindex(x)
        total += a[i + length(y) * (j - 1)] * x[j]
    end
    y[i] = total
    return nothing
end

matvec_reference(a, x) = reshape(a, :, length(x)) * x

"""
The cases for about `n` elements, with rows of length `columns` and `tiles` tiles of bodies. The
defaults leave partial warps.
"""
function workloads(; n::Int = 75, threads::Int = 40, columns::Int = 19, tiles::Int = 2)
    line(n) = (; threads, blocks = cld(n, threads), outputs = n)
    square, cube, rows = isqrt(n), floor(Int, cbrt(n)), max(n ÷ columns, threads + 3)
    warps, steps = 32 * cld(threads, 32), cld(columns, 32) + 1
    softmax_blocks, points = cld(n, warps * steps), threads * cld(rows, threads)
    return (
        heat = Case(;
            kernel = heat_kernel!,
            reference = heat_reference,
            threads = 32,
            rows = 8,
            blocks = cld(square, 32) * cld(square, 8),
            outputs = square^2,
            inputs = [square^2],
            constants = (square, Val(8)),
        ),
        cube = Case(;
            kernel = cube_kernel!,
            reference = cube_reference,
            line(cube^3)...,
            inputs = [cube^3],
            constants = (cube,),
        ),
        gather = Case(;
            kernel = gather_kernel!,
            reference = gather_reference,
            line(rows * columns ÷ 4)...,
            inputs = [4, 1] .* (rows * columns ÷ 4),
            constants = (sparse_columns(rows * columns ÷ 4),),
        ),
        nbody = Case(;
            kernel = nbody_kernel!,
            reference = nbody_reference,
            line(points)...,
            inputs = [3 * points, 4 * threads * tiles],
        ),
        softmax = Case(;
            kernel = softmax_kernel!,
            reference = softmax_reference,
            threads = warps,
            blocks = softmax_blocks,
            outputs = softmax_blocks * warps * steps,
            inputs = [softmax_blocks * warps * steps],
            constants = (steps,),
        ),
        divergent = Case(; kernel = divergent_kernel!, reference = divergent_reference, line(n)..., inputs = [n]),
        polynomial = Case(; kernel = polynomial_kernel!, reference = polynomial_reference, line(n)..., inputs = [4, n]),
        affine = Case(;
            kernel = affine_kernel!,
            reference = affine_reference,
            line(cld(n, 32))...,
            outputs = n,
            inputs = [2, n],
            constants = (threads * cld(n, 32 * threads),),
        ),
        matvec = Case(;
            kernel = matvec_kernel!,
            reference = matvec_reference,
            line(rows)...,
            inputs = [rows * columns, columns],
        ),
    )
end

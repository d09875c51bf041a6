# Kernels, each with a plain function that computes the same. They write `y`.

@inline function map_kernel!(gpu::Launch, y, x)
    i = index(gpu)
    i <= length(y) || return nothing
    v = x[i]
    y[i] = math(gpu, Val(:sin), v) * math(gpu, Val(:exp), v) + math(gpu, Val(:log), 2 + v * v)
    return nothing
end

map_reference(x) = @. sin(x) * exp(x) + log(2 + x * x)

@inline function stencil_kernel!(gpu::Launch, y, x)
    i = index(gpu)
    i <= length(y) || return nothing
    left, right = i > 1 ? x[i - 1] : zero(eltype(x)), i < length(x) ? x[i + 1] : zero(eltype(x))
    y[i] = x[i] * (left - 2 * x[i] + right)
    return nothing
end

stencil_reference(x) = x .* ([0; x[1:(end - 1)]] .- 2 .* x .+ [x[2:end]; 0])

"`y = a * b` for matrices of order `n`, a multiple of `Tile`. A block computes one tile."
@inline function matmul_kernel!(gpu::Launch, y, a, b, n::Int, ::Val{Tile}) where {Tile}
    T, tiles, t = eltype(y), n ÷ Tile, thread(gpu)
    left, right = shared(T, Val(Tile * Tile), Val(:left)), shared(T, Val(Tile * Tile), Val(:right))
    r, c = (t - 1) % Tile + 1, (t - 1) ÷ Tile
    row = Base.srem_int(block(gpu) - 1, tiles) * Tile + r
    column = Base.sdiv_int(block(gpu) - 1, tiles) * Tile + c
    total = zero(T)
    for tile in 0:(tiles - 1)
        left[t], right[t] = a[row + n * (tile * Tile + c)], b[tile * Tile + r + n * column]
        barrier(gpu)
        for k in 1:Tile
            total += left[r + Tile * (k - 1)] * right[k + Tile * c]
        end
        barrier(gpu)
    end
    y[row + n * column] = total
    return nothing
end

matmul_reference(a, b, n::Int, ::Val) = vec(reshape(a, n, n) * reshape(b, n, n))

"Adds the squares of `x` to `y[1]`, through a tree in each block."
@inline function reduction_kernel!(gpu::Launch, y, x)
    sums, t, i = shared(eltype(y), Val(threads(gpu))), thread(gpu), index(gpu)
    sums[t] = i <= length(x) ? x[i] * x[i] : zero(eltype(y))
    stride = threads(gpu) >> 1
    while stride > 0
        barrier(gpu)
        t <= stride && (sums[t] += sums[t + stride])
        stride >>= 1
    end
    t == 1 && atomic_add!(gpu, pointer(y, 1), sums[1])
    return nothing
end

reduction_reference(x) = [sum(abs2, x)]

@inline function loop_kernel!(gpu::Launch, y, x, steps::Int)
    i = index(gpu)
    i <= length(y) || return nothing
    s = x[i]
    for _ in 1:steps
        s = math(gpu, Val(:sin), s) + x[i] / 4
    end
    y[i] = s
    return nothing
end

loop_reference(x, steps::Int) = foldl((s, _) -> sin.(s) .+ x ./ 4, 1:steps; init = x)

struct Layer{T}
    active::Bool
    weights::DeviceVector{T, 1}
    scale::T
    inputs::NTuple{1, DeviceVector{T, 1}}
end

Layer(weights::DeviceVector{T}, x::DeviceVector{T}, scale) where {T} = Layer(true, weights, T(scale), (x,))

"What the emulator and the back ends put in the kernel state."
const STATE = 3

@inline function layer_kernel!(gpu::Launch, y, layer::Layer)
    i = index(gpu)
    (i <= length(y) && layer.active) || return nothing
    y[i] = layer.scale * kernel_state() * layer.weights[1 + (i & 1)] * layer.inputs[1][i]
    return nothing
end

layer_reference(weights, x) = [0.5 * STATE * weights[1 + (i & 1)] * x[i] for i in eachindex(x)]

"Each kind of shuffle: a warp's sum of squares, a neighbour, and a broadcast."
@inline function shuffle_kernel!(gpu::Launch, y, x)
    own = x[index(gpu)]
    total, distance = own * own, 16
    while distance > 0
        total += shuffle(gpu, Val(:down), total, distance)
        distance >>= 1
    end
    y[index(gpu)] = shuffle(gpu, Val(:idx), total, 0) * shuffle(gpu, Val(:bfly), own, 5)
    return nothing
end

function shuffle_reference(x)
    warps = reshape(x, 32, :)
    return vec(sum(abs2, warps; dims = 1) .* warps[((0:31) .⊻ 5) .+ 1, :])
end

"""
A launch of `kernel(gpu, y, arguments..., constants...)`. `arguments` makes them of arrays of
the lengths `inputs`, or of their shadows. `reference` takes those arrays and the constants.
"""
Base.@kwdef struct Case
    kernel::Function
    reference::Function
    # A block has `rows` rows of `threads` threads.
    threads::Int
    rows::Int = 1
    blocks::Int
    outputs::Int
    inputs::Vector{Int}
    constants::Tuple = ()
    arguments::Function = (is_shadow, arrays...) -> arrays
end

"The same case, with the vectors among its constants in a device's memory."
function with_constants_on(device, case::Case)::Case
    constants = map(c -> c isa Vector ? upload(device, c) : c, case.constants)
    return Case(; (name => getfield(case, name) for name in fieldnames(Case))..., constants)
end

"The cases for `n` elements and matrices of order `order`."
function cases(; n::Int = 13, threads::Int = 8, order::Int = 8, tile::Int = 4)
    grid = (; threads, blocks = cld(n, threads), outputs = n, inputs = [n])
    warps = (threads = 64, blocks = cld(n, 64), outputs = 64 * cld(n, 64), inputs = [64 * cld(n, 64)])
    return (
        map = Case(; kernel = map_kernel!, reference = map_reference, grid...),
        stencil = Case(; kernel = stencil_kernel!, reference = stencil_reference, grid...),
        matmul = Case(;
            kernel = matmul_kernel!,
            reference = matmul_reference,
            threads = tile^2,
            blocks = (order ÷ tile)^2,
            outputs = order^2,
            inputs = [order^2, order^2],
            constants = (order, Val(tile)),
        ),
        reduction = Case(; kernel = reduction_kernel!, reference = reduction_reference, grid..., outputs = 1),
        loop = Case(; kernel = loop_kernel!, reference = loop_reference, grid..., constants = (7,)),
        layer = Case(;
            kernel = layer_kernel!,
            reference = layer_reference,
            grid...,
            inputs = [2, n],
            arguments = (is_shadow, weights, x) -> (Layer(weights, x, is_shadow ? 0 : 0.5),),
        ),
        shuffle = Case(; kernel = shuffle_kernel!, reference = shuffle_reference, warps...),
    )
end

"The annotated arguments of a case's kernel. `arrays` are `y` and the inputs, and `lanes` has their shadows."
function annotations(case::Case, target, arrays::Vector, lanes::Vector...)
    arguments(is_shadow, list) = (list[1], case.arguments(is_shadow, list[2:end]...)...)
    annotate(value, shadows...) = length(shadows) == 1 ? Duplicated(value, shadows[1]) : BatchDuplicated(value, shadows)
    active = map(annotate, arguments(false, arrays), map(list -> arguments(true, list), lanes)...)
    return (Const(Launch(target, case.threads)), active..., map(Const, case.constants)...)
end

"The kernel that runs the derivative of another."
function derivative_kernel(mode, f::F, args::Vararg{Annotation, N}) where {F, N}
    autodiff_deferred(mode, Const(f), Const, args...)
    return nothing
end

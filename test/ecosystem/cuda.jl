# Needs: CUDACore
# CUDA.jl's own device code, compiler, arrays and launches, on a mock of NVIDIA's driver. Each kernel is assembled by
# `ptxas` and run on the emulator.

using CUDACore, EnzymeRS, LinearAlgebra, Random, Test
using CUDACore: @atomic, KernelAbstractions
using CUDACore.KernelAbstractions: @index, @kernel
using Main.Support

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
for (name, file) in (:MockDriver => "mock_driver.jl", :use_mock_driver! => "cuda.jl")
    isdefined(Main.Device, name) || Base.include(Main.Device, joinpath(@__DIR__, "../support/device", file))
end
CUDACore.functional() || Main.Device.use_mock_driver!()

index() = threadIdx().x + (blockIdx().x - 1) * blockDim().x

function square!(y, x)
    i = threadIdx().x + (blockIdx().x - 1) * blockDim().x
    i <= length(y) && (y[i] = x[i]^2)
    return nothing
end

function square_gradient!(y, dy, x, dx)
    autodiff_deferred(Reverse, Const(square!), Const, Duplicated(y, dy), Duplicated(x, dx))
    return nothing
end

@testset "the manual's example" begin
    x, dx, y, dy = CuArray(rand(Float32, 1000)), CUDACore.zeros(1000), CUDACore.zeros(1000), CUDACore.ones(1000)
    @cuda threads = 256 blocks = 4 square_gradient!(y, dy, x, dx)
    @test Array(y) == Array(x).^2 && Array(dx) == 2 * Array(x)
end

derivative!(mode, f::F, y, dy, x, dx) where {F} = (
    autodiff_deferred(mode, Const(f), Const, Duplicated(y, dy), Duplicated(x, dx));
    nothing
)

"Checks `kernel(y, x)` against finite differences of `reference(x)`."
function check_kernel(kernel, reference, x::Vector{T}, modes = (Forward, Reverse); grid...) where {T}
    value, jacobian = reference(Float64.(x)), finite_jacobian(reference, Float64.(x))
    seed, direction, rtol = T.(wave(length(value))), T.(reverse(wave(length(x)))), T === Float64 ? 1.0e-7 : 1.0e-4
    for mode in modes
        y, dy, dx = map(CuArray, mode === Forward ? (zero(seed), zero(seed), direction) : (zero(seed), seed, zero(x)))
        (@cuda launch = false derivative!(mode, kernel, y, dy, CuArray(x), dx))(
            mode,
            kernel,
            y,
            dy,
            CuArray(x),
            dx;
            grid...,
        )
        @test Array(y) ≈ value rtol = rtol
        @test Array(mode === Forward ? dy : dx) ≈
            (mode === Forward ? jacobian * direction : jacobian' * seed) rtol = rtol
    end
    return nothing
end

formula(v) = sin(v) * exp(v) +
    (v + 2)^v +
    v^(2 + (v > 0)) +
    rem(v + 5, oftype(v, 0.7)) +
    sum(sincos(v)) +
    max(v, v^2) +
    abs(exp(Complex(v, v)))
formula!(y, x) = (y[index()] = formula(x[index()]); nothing)

@testset "mathematics" begin
    check_kernel(formula!, x -> formula.(x), Float32.(wave(8; shift = 0.1)); threads = 8)
end

function tree!(y, x, sums = CuStaticSharedArray(eltype(y), 8))
    t, stride = threadIdx().x, 4
    sums[t] = x[index()]^2
    while stride > 0
        sync_threads()
        t <= stride && (sums[t] *= sums[t + stride] + 1)
        stride >>= 1
    end
    t == 1 && @atomic y[1] += sums[1]
    t == 2 && @atomic y[2] -= sums[2]
    return nothing
end

function tree(x)
    sums = reshape(x, 8, :).^2
    for stride in (4, 2, 1)
        sums[1:stride, :] .*= sums[(1:stride) .+ stride, :] .+ 1
    end
    return [sum(sums[1, :]), -sum(sums[2, :])]
end

function dynamic_gradient!(y, dy, x, dx)
    sums, shadow = CuDynamicSharedArray(Float64, 8), CuDynamicSharedArray(Float64, 8, 64)
    shadow[threadIdx().x] = 0
    sync_threads()
    autodiff_deferred(Reverse, Const(tree!), Const, Duplicated(y, dy), Duplicated(x, dx), Duplicated(sums, shadow))
    return nothing
end

@testset "shared arrays, barriers and atomic operations" begin
    x = wave(16)
    check_kernel(tree!, tree, x; threads = 8, blocks = 2)
    dx = CuArray(zero(x))
    @cuda threads = 8 blocks = 2 shmem = 128 dynamic_gradient!(CuArray(zeros(2)), CuArray(ones(2)), CuArray(x), dx)
    @test Array(dx) ≈ finite_gradient(sum ∘ tree, x) rtol = 1.0e-7
end

function shuffles!(y, x)
    own = total = x[index()]
    for distance in (16, 8, 4, 2, 1)
        total += shfl_down_sync(0xffffffff, total * total, distance) / 4
    end
    y[index()] = shfl_sync(0xffffffff, total, 1) * shfl_xor_sync(0xffffffff, own, 5)
    return nothing
end

function shuffles(x)
    total = copy(x)
    for distance in (16, 8, 4, 2, 1)
        total += total[[i + distance <= 32 ? i + distance : i for i in 1:32]].^2 / 4
    end
    return total[1] * x[((0:31) .⊻ 5) .+ 1]
end

@testset "shuffles of $T" for T in (Float32, Float64)
    check_kernel(shuffles!, shuffles, T.(wave(32) / 4), (Reverse,); threads = 32)
end

stepped(x::Float32) = clipped(2x) * gradual(x)
gradual(x::Float32) = round(x)
clipped(x::Float32) = x

EnzymeRules.@easy_rule(gradual(x), (1,))
EnzymeRules.augmented_primal(_, ::Const{typeof(clipped)}, _, x::Active) = EnzymeRules.AugmentedReturn(
    x.val,
    nothing,
    x.val,
)
EnzymeRules.reverse(_, ::Const{typeof(clipped)}, seed::Active, limit, ::Active) = (min(seed.val, limit / 8),)

function options!(out, x::Float32, ::Val{Tape}) where {Tape}
    mode = set_tape_bytes(set_check_nan(set_strong_zero(WithPrimal(Reverse))), Val(64))
    ((out[1],), out[2]) = autodiff_deferred(mode, Const(stepped), Active, Active(x))
    forward, pullback = autodiff_deferred_thunk(
        ReverseSplitWithPrimal,
        Tape,
        Const{typeof(stepped)},
        Active,
        Active{Float32},
    )
    tape, out[4], _ = forward(Const(stepped), Active(x))
    out[3] = pullback(Const(stepped), Active(x), 1, tape)[1][1]
    return nothing
end

@testset "rules, options and split mode" begin
    source = CUDACore.methodinstance(typeof(identity), Tuple{Nothing})
    job = CUDACore.CompilerJob(source, CUDACore.compiler_config(device()))
    Tape = tape_type(job, ReverseSplitWithPrimal, Const{typeof(stepped)}, Active, Active{Float32})
    out, ((slope,), value) = CUDACore.zeros(4), autodiff(ReverseWithPrimal, stepped, Active(1.25f0))
    @cuda options!(out, 1.25f0, Val(Tape))
    @test Array(out) == [slope, value, slope, value]
end

noisy!(y, x) = (y[index()] += x[index()] * (rand(Float32) + randn(Float32)); nothing)

function twice!(y, dy, x, dx, ::Val{IsDerivative}) where {IsDerivative}
    for _ in 1:2
        IsDerivative ? derivative!(set_elementwise(Reverse), noisy!, y, dy, x, dx) : noisy!(y, x)
    end
    return nothing
end

@testset "a derivative draws the kernel's random numbers" begin
    results = map((false, true)) do is_derivative
        y, dy, x, dx = CUDACore.zeros(4), CUDACore.ones(4), CUDACore.ones(4), CUDACore.zeros(4)
        Random.seed!(CUDACore.launch_rng(), 1)
        @cuda threads = 4 twice!(y, dy, x, dx, Val(is_derivative))
        return Array(y), Array(dx)
    end
    @test allunique(results[1][1]) && results[1][1] ≈ results[2][1] ≈ results[2][2]
end

function scaled!(y, x, factor)
    y[index()] = factor * x[index()] * x[1] * (1 + (rand(Float32) < 0.5))
    return nothing
end

@kernel function by_group!(y, x)
    i, group = @index(Global), @index(Group)
    y[i] = x[i] * group
end

@testset "host functions" begin
    function launches(x, factor)
        y, z = similar(x), similar(x)
        @cuda threads = length(x) scaled!(y, x, factor)
        kernel = @cuda launch = false square!(z, y)
        kernel(z, y; threads = launch_configuration(kernel.fun).threads)
        synchronize()
        return sum(Array(z))
    end
    x = wave(6)
    seeded(f) = (Random.seed!(CUDACore.launch_rng(), 2); f())
    (; derivs, val) = seeded(() -> gradient(ReverseWithPrimal, launches, CuArray(x), 0.5))
    @test val ≈ seeded(() -> launches(CuArray(x), 0.5))
    # The function is homogeneous, whatever was drawn.
    @test dot(Array(derivs[1]), x) ≈ 4val && derivs[2] * 0.5 ≈ 2val
    @test seeded(() -> autodiff(Forward, launches, Duplicated(CuArray(x), CuArray(x)), Const(0.5)))[1] ≈ 4val

    grouped(x) = (y = similar(x); by_group!(CUDABackend())(y, x; ndrange = length(x)); sum(Array(y)))
    (; derivs, val) = gradient(ReverseWithPrimal, grouped, CuArray(ones(300)))
    @test sum(Array(derivs[1])) == val
end

@testset "an array program" begin
    loss(x) = (y = tanh.(x) .* x; axpy!(2, x, y); sum(abs2, view(y, 2:5)))
    x = wave(6)
    @test Array(gradient(Reverse, loss, CuArray(x))[1]) ≈ finite_gradient(loss, x) rtol = 1.0e-6
end

invert!(y, x) = (y[index()] = 1 / x[index()]; nothing)
inverted(x) = (y = similar(x); @cuda threads = length(x) invert!(y, x); y)

@testset "the infinity of a pole passes between launches and the host in $mode" for mode in (Forward, Reverse)
    slope(f, x) = mode === Forward ?
        autodiff(Forward, f, Duplicated(CuArray(x), CuArray(ones(2))))[1] :
        sum(Array(gradient(Reverse, f, CuArray(x))[1]))
    twice(x) = sum(Array(inverted(inverted(x))))
    for f in (twice, x -> sum(inv, Array(inverted(x))), x -> sum(Array(inverted(CuArray(inv.(Array(x)))))))
        @test occursin("the infinity of a pole", refusal(() -> slope(f, [0.0, 2.0])))
    end
    @test slope(twice, [1.0, 2.0]) ≈ 2
    @test slope(x -> sum(Array(inverted(x))), [Inf, 2.0]) ≈ -1 / 4
end

# Needs: JLArrays, KernelAbstractions

# Host functions that launch kernels and use GPU arrays, on the back end that emulates a device.

using EnzymeRS, JLArrays, KernelAbstractions, Random, Test, Main.Support
using JLArrays.GPUArrays: @allowscalar, unsafe_free!

include("../support/gpu_arrays.jl")

@kernel function smooth!(out, @Const(u), rate)
    i = @index(Global)
    out[i] = u[i] + rate * sin(u[mod1(i + 1, length(u))] - u[mod1(i - 1, length(u))])
end

@kernel function group_products!(out, u)
    i = @index(Global)
    item = @index(Local)
    group = @index(Group)
    shared = @localmem eltype(u) 4
    shared[item] = u[i]^2
    @synchronize
    item == 1 && (out[group] = shared[1] * shared[2] + shared[3] * shared[4])
end

function launches(x::AbstractVector, rate::Real = sum(x) / 50)
    backend, u = get_backend(x), copy(x)
    v = KernelAbstractions.zeros(backend, eltype(x), length(x))
    for _ in 1:3
        smooth!(backend, 4)(v, u, rate; ndrange = length(x))
        u, v = v, u
    end
    return sum(u)
end

@testset "kernel launches" begin
    check_on_device(launches, wave(24))
    # The argument starts on the host, so all modes can be checked alike.
    check_gradient(x -> launches(JLArray(x)), wave(8); widths = (2,), split = true, split_forward = false, repeats = 1)
    slope = finite_gradient(rate -> launches(wave(24), rate[1]), [0.3])[1]
    @test gradient(Reverse, launches, Const(JLArray(wave(24))), 0.3)[2] ≈ slope rtol = 1.0e-6
    @test gradient(Reverse, launches, Const(JLArray{Float32}(wave(24))), 0.3f0)[2] ≈ slope rtol = 1.0e-4
end

@testset "local memory, and a buffer in a constant" begin
    function through(x, buffer)
        group_products!(get_backend(x), 4)(buffer, x; ndrange = length(x))
        return sum(abs2, buffer)
    end
    expected = finite_gradient(x -> through(x, zeros(2)), wave(8))
    @test Array(gradient(Reverse, through, JLArray(wave(8)), Const(JLArray(zeros(2))))[1]) ≈ expected rtol = 1.0e-6
end

@testset "allocation, copies, fills, views and broadcasting" begin
    check_on_device(wave(12)) do x
        y, scale = similar(x), @allowscalar x[2]
        fill!(y, scale)
        copyto!(y, 3, x, 5, 4)
        y .= y .* x .+ exp.(scale .* x) ./ Ref(scale + 3)
        part = view(reshape(y, 3, 4), :, 2:3)
        part .*= 2 .* part
        view(y, 1:2:11) .+= view(x, 1:6).^2
        total = sum(Array(y) .* (1:12)) + sum(y[2:4])
        x isa JLArray && unsafe_free!(y)
        return total
    end
end

@testset "reductions" begin
    check_on_device(reshape(wave(150; shift = 0.1), 75, 2)) do x
        columns = sum(abs2, x; dims = 1)
        return prod(columns) / 100 + maximum(x) + mapreduce(*, +, x, x) + count(>(0), x) + sum(minimum(x; dims = 2))
    end
end

@testset "checkpoints" begin
    check_on_device(wave(5)) do x
        state = Ref(copy(x))
        EnzymeRS.checkpointed((s, _) -> s[] = sin.(s[]) .+ x, state, 5; snapshots = 2)
        return sum(state[])
    end
end

@testset "shadows" begin
    whole = JLArray(wave(6))
    dwhole, dpart = make_zero((whole, view(whole, 3:4)))
    fill!(dpart, 1)
    @test Array(dwhole) == [0, 0, 1, 1, 0, 0]
    make_zero!(dpart)
    @test Array(dwhole) == zeros(6)
    @test occursin("size", refusal(() -> autodiff(Reverse, sum, Duplicated(whole, dpart))))
    @test occursin("shares", refusal(() -> autodiff(Reverse, sum, Duplicated(whole, reshape(whole, 6)))))
    @test Array(gradient(Reverse, x -> sum(rand!(Xoshiro(1), Array(copy(x)))), whole)[1]) == zeros(6)
end

@testset "raw memory is refused" begin
    x = JLArray(wave(3))
    for f in (x -> unsafe_load(pointer(x)), x -> sum(resize!(copy(x), 2)))
        @test occursin("memory of a GPU array", refusal(() -> gradient(Reverse, f, x)))
    end
    @test occursin("reinterpreted", refusal(() -> gradient(Reverse, x -> sum(reinterpret(Float32, x)), x)))
end

@kernel function drop!(y, x)
    i = @index(Global)
    y[i] = rand(Bool) ? x[i] : 0.0
end

@kernel function pick!(y, x, indices, launches)
    i = @index(Global)
    y[i] = x[indices[i]]^2
    i == 1 && (launches[1] += 1)
end

const TICKETS = Threads.Atomic{Int}(0)
@noinline ticket() = Threads.atomic_add!(TICKETS, 1)
EnzymeRS.EnzymeRules.inactive(::typeof(ticket)) = nothing

@kernel function drift!(y, x)
    i = @index(Global)
    y[i] = x[i] * ticket()
end

launched(kernel!, x, rest...) = (y = zero(x); kernel!(get_backend(x), 8)(y, x, rest...; ndrange = length(x)); sum(y))

@testset "the reverse sweep repeats the first run" begin
    (; derivs, val) = gradient(ReverseWithPrimal, x -> launched(drop!, x), JLArray(ones(1000)))
    @test sum(derivs[1]) == val

    indices, launches = JLArray([1, 1, 2]), JLArray([0])
    reindexed(x) = (total = launched(pick!, x, indices, launches); fill!(indices, 3); total)
    @test Array(gradient(Reverse, reindexed, JLArray([1.0, 2.0, 3.0]))[1]) == [4.0, 4.0, 0.0]
    @test Array(launches) == [1] && Array(indices) == [3, 3, 3]

    # The second launch may share the first one's copy of `u`, but the third must not.
    rewritten(x) = (u = copy(x); total = sum(u .* u) + sum(sin.(u)); u .= cos.(u); total + sum(u .* x))
    check_on_device(rewritten, wave(4))

    @test occursin("ran it again", refusal(() -> gradient(Reverse, x -> launched(drift!, x), JLArray(ones(3)))))
end

@testset "the infinity of a pole passes between launches and the host in $mode" for mode in (Forward, Reverse)
    slope(f, x) = mode === Forward ?
        autodiff(Forward, f, Duplicated(JLArray(x), JLArray(ones(2))))[1] :
        sum(gradient(Reverse, f, JLArray(x))[1])
    is_refused(f) = occursin("the infinity of a pole", refusal(() -> slope(f, [0.0, 2.0])))
    @test is_refused(x -> sum(exp, log.(x)))
    @test is_refused(x -> sum(exp, Array(log.(x))))
    @test is_refused(x -> sum(exp, JLArray(log.(Array(x)))))
    # A pole that is discarded, and then a mask.
    @test slope(x -> (y = min.(1, 1 ./ x); sum(exp, y .+ JLArray([-Inf, 0.0]))), [0.0, 2.0]) ≈ -exp(0.5) / 4
end

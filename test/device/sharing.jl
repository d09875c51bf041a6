# Memory that many threads read: additions that a warp merges, and tiles that are restored.

using EnzymeRS, Test
using Main.Support

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
using Main.Device: AMDGCN, NVPTX, Case, DeviceVector, Launch
using Main.Device: barrier, case_module, cases, check_standalone, deferred, emulate
using Main.Device: shared, thread, workloads

const CASES = merge(cases(; order = 16, tile = 8), workloads())

"A thread reads `n + 3` elements from its start on, unless that is zero."
@inline function window_kernel!(gpu::Launch, y, x, starts, n::Int)
    t = thread(gpu)
    start = starts[t]
    start == 0 && return nothing
    total = x[start + n] + 2x[start + n + 1] + 3x[start + n + 2]
    for k in 0:(n - 1)
        total += (k + 4) * x[start + k]
    end
    y[t] = total
    return nothing
end

@testset "lanes that share addresses" begin
    lanes, n = 0:39, 19
    patterns = [
        [1 .+ (lanes .& bits) for bits in 0:31]
        [1 .+ lanes .÷ run for run in (3, 5, 20)]
        # The first lanes suggest a pattern that others break.
        [1 .+ (lanes .& 16) .+ (lanes .== 21), 1 .+ (lanes .== 31), 1 .+ lanes.^2 .% 7]
        [1 .* (lanes .% gap .> 0) for gap in (2, 7, 32)]
        [(1 .+ lanes .÷ 9) .* (lanes .% 4 .> 0), 1 .* (lanes .== 31)]
    ]
    y, dy, x, dx, starts = zeros(40), zeros(40), ones(64), zeros(64), zeros(Int, 40)
    GC.@preserve y dy x dx starts begin
        args = (
            Const(Launch(NVPTX(), 40)),
            Duplicated(DeviceVector(y), DeviceVector(dy)),
            Duplicated(DeviceVector(x), DeviceVector(dx)),
            Const(DeviceVector(starts)),
            Const(n),
        )
        derivative = deferred(NVPTX(), Reverse, window_kernel!, Const, args)
        for pattern in patterns
            starts .= pattern
            dy .= 1:40
            dx .= 0
            expected = zero(dx)
            for t in findall(>(0), starts)
                expected[starts[t] .+ (0:(n + 2))] .+= t .* [4:(n + 3); 1:3]
            end
            emulate(derivative, NVPTX(); threads = 40)
            @test dx == expected
        end
    end
end

@testset "which additions are merged" begin
    is_merged(name) = contains(case_module(CASES[name], NVPTX(), Reverse)[1], "activemask")
    @test is_merged(:layer)
    @test !any(is_merged, (:heat, :cube))
end

@testset "a loop adds to an unchanging address once" begin
    check_standalone(CASES.affine, AMDGCN(), Reverse)
    ir = case_module(CASES.affine, AMDGCN(), Reverse)[1]
    @test count("atomicrmw fadd", ir) == 3 && count("fcmp une", ir) == 2
end

@testset "a restored tile takes no tape for each load: $name" for (name, bytes) in (
        :matmul => 2 * 16,
        :nbody => 2 * 4 * 16,
    )
    check_standalone(CASES[name], NVPTX(), set_tape_bytes(Reverse, Val(bytes + 16)))
end

"""
Each round fills a tile and reads it in a loop. Each `Kind` but `:plain` is a way in which restoring
the tile could give the reverse sweep the wrong numbers.
"""
@inline function rounds_kernel!(gpu::Launch, y, x, ::Val{Kind}) where {Kind}
    tile, t, total = shared(eltype(y), Val(4)), thread(gpu), zero(eltype(y))
    tile[t] = Kind === :early_return && t == 4 ? 2 : x[t]
    Kind === :early_return && t == 4 && return nothing
    for round in 1:3
        barrier(gpu)
        # All threads store the same value.
        (Kind === :same_value || Kind === :no_barrier) && (tile[1] = x[round + 1])
        Kind === :no_barrier || barrier(gpu)
        last = zero(total)
        for k in 1:3
            last = tile[Kind === :early_return ? k + 1 : k]
            total += last * last * x[t]
        end
        barrier(gpu)
        t == 1 && Kind !== :plain || (tile[t] = total / 8)
        Kind === :used_later && (barrier(gpu); total *= last)
    end
    y[t] = total
    return nothing
end

function rounds_reference(x, ::Val{Kind}) where {Kind}
    tile, totals = copy(x), zeros(4)
    Kind === :early_return && (tile[4] = 2)
    writers = (Kind === :plain ? 1 : 2):(Kind === :early_return ? 3 : 4)
    for round in 1:3
        Kind in (:same_value, :no_barrier) && (tile[1] = x[round + 1])
        read = tile[(1:3) .+ (Kind === :early_return)]
        totals .+= sum(abs2, read) .* x
        tile[writers] = totals[writers] ./ 8
        Kind === :used_later && (totals .*= read[3])
    end
    Kind === :early_return && (totals[4] = 0)
    return totals
end

@testset "tiles: $kind" for kind in (:plain, :same_value, :no_barrier, :used_later, :early_return)
    case = Case(;
        kernel = rounds_kernel!,
        reference = rounds_reference,
        threads = 4,
        blocks = 1,
        outputs = 4,
        inputs = [4],
        constants = (Val(kind),),
    )
    check_standalone(case, NVPTX(), Reverse)
end

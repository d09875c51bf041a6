# What `autodiff_deferred` takes, returns and refuses on a device, without GPUCompiler.
# Bounds checks: forced

using EnzymeRS, Test
using Main.Support

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
using Main.Device: NVPTX, DeviceVector, Launch, Trap, @external
using Main.Device: atomic_add!, deferred, derivative_module, emulate, shared

function on_device(mode, f, RA::Type, args...)
    result, call = Ref{Any}(), deferred(NVPTX(), mode, f, RA, args)
    emulate(() -> result[] = call(), NVPTX())
    return result[]
end

struct Point
    x::Float64
    count::Int32
    y::Float32
end

@inline measure(p::Point, s::Float64, k::Int) = p.x * p.y * s * k + p.count
@inline pair(x::Float64) = (x * x, 7, Float32(3x))
@inline accumulate!(total::Ref, x::Float64) = (total[] = total[] * x + x; nothing)

@inline function chosen(x::Float64, i::Int)
    powers = (x, x * x, x * x * x)
    return @inbounds(powers[1 + (i & 1)]) * ignore_derivatives(x) + (within_autodiff() ? x : 0.0)
end

@testset "the host's results for $(nameof(f))" for (mode, f, RA, make) in (
        (ReverseWithPrimal, measure, Active, () -> (Active(Point(2, 3, 4)), Active(0.5), Const(3))),
        (ForwardWithPrimal, pair, Duplicated, () -> (BatchDuplicated(2.0, (1.0, 3.0)),)),
        (Forward, accumulate!, Const, () -> (Duplicated(Ref(2.0), Ref(5.0)), Duplicated(3.0, 1.0))),
        (Reverse, accumulate!, Const, () -> (BatchDuplicated(Ref(2.0), (Ref(1.0), Ref(2.0))), Active(3.0))),
        (Reverse, measure, Active, () -> (MixedDuplicated(Point(2, 3, 4), Ref(Point(1, 3, 1))), Const(0.5), Const(3))),
        (Reverse, chosen, Active, () -> (Active(2.0), Const(1))),
    )
    ours, theirs = make(), make()
    @test on_device(mode, f, RA, ours...) === autodiff_deferred(set_elementwise(mode), Const(f), RA, theirs...)
    @test repr(ours) == repr(theirs)
end

@inline product(x::DeviceVector) = x[1] * ignore_derivatives(x)[2]
@inline pole(x::Float64) = 0.0 * inv(x)

@testset "detached arrays, sizes and NaNs" begin
    x, dx = [2.0, 3.0], zeros(2)
    GC.@preserve x dx begin
        on_device(Reverse, product, Active, Duplicated(DeviceVector(x), DeviceVector(dx)))
        @test dx == [3.0, 0.0]
        short = DeviceVector(DeviceVector(dx).pointer, 1)
        @test_throws "size of its array" on_device(Reverse, product, Active, Duplicated(DeviceVector(x), short))
    end
    @test on_device(set_check_nan(Forward), pole, Duplicated, Duplicated(1.0, 1.0)) == (0.0,)
    @test_throws Trap on_device(set_check_nan(Forward), pole, Duplicated, Duplicated(0.0, 1.0))
end

@inline shift!(y, x) = (y[1] = x[1] * x[2]; nothing)

@testset "arguments that overlap in part" begin
    x, dx = [2.0, 3.0, 4.0], [1.0, 1.0, 1.0]
    part(from::Int, to::Int, shadow::Int = from) = Duplicated(
        DeviceVector(pointer(DeviceVector(x), from), to - from + 1),
        DeviceVector(pointer(DeviceVector(dx), shadow), to - from + 1),
    )
    GC.@preserve x dx begin
        @test_throws Trap on_device(Reverse, shift!, Const, part(2, 3), part(1, 2))
        @test_throws Trap on_device(Forward, shift!, Const, part(2, 2, 3), part(1, 2))
        on_device(Reverse, shift!, Const, part(3, 3), part(1, 2))
        @test dx == [4.0, 3.0, 0.0]
    end
end

const X = Duplicated(DeviceVector(Float64[]), DeviceVector(Float64[]))
const C = Const(X.val)
const GPU = Launch(NVPTX(), 1)

const STORE_LINE = @__LINE__() + 1
@inline copy_first!(y, x) = (y[1] = x[1]; nothing)
@inline dynamic!(y) = (y[1] = Base.inferencebarrier(abs)(y[1])::Float64; nothing)
@inline either!(y, c, flag::Bool) = (y[1] = y[2] * ifelse(flag, y, c)[3]; nothing)
@inline fenced!(y) = (y[1] *= y[2]; @external("llvm.nvvm.membar.gl", Nothing))
@inline ticket!(y) = (y[1] = atomic_add!(GPU, pointer(y, 2), y[3]); nothing)
@inline gamma!(y) = (y[1] = @external("__nv_tgamma", Float64, y[2]); nothing)

@inline function staged!(y, i::Int)
    stage = DeviceVector(shared(Float64, Val(0)).pointer, 8)
    stage[1] = y[1]
    y[2] = stage[i]
    return nothing
end

@testset "refuses $(nameof(f))" for (message, f, args) in (
        ("stored into `Const` memory", copy_first!, (C, X)),
        ("dispatched at run time", dynamic!, (X,)),
        ("`Const` memory or to active memory", either!, (X, C, Const(true))),
        ("cannot mirror", fenced!, (X,)),
        ("updated atomically", ticket!, (X,)),
        ("`__nv_tgamma` receives active data", gamma!, (X,)),
        ("dynamic shared memory", staged!, (X, Const(1))),
    )
    text = refusal(() -> derivative_module(NVPTX(), Reverse, f, args...))
    @test contains(text, message)
    @test contains(text, f === copy_first! ? "calls.jl:$STORE_LINE" : "calls.jl:")
end

@testset "refuses what is not for a device" begin
    @test contains(
        refusal(() -> derivative_module(NVPTX(), ReverseHolomorphic, pole, Active(1.0))),
        "not available on a device",
    )
    @test contains(refusal(() -> on_device(Reverse, pair, Active, Active(1.0))), "scalar result")
    @test contains(refusal(() -> on_device(Forward, identity, Duplicated, X)), "holds pointers")
    @test contains(refusal(() -> set_tape_bytes(Reverse, Val(-8))), "not valid")
end

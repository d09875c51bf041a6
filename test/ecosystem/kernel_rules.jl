# Needs: GPUCompiler
# Custom rules in a kernel give what they give on the host, and what a kernel cannot differentiate is loud.

using EnzymeRS, Test
using EnzymeRS.EnzymeRules: AugmentedReturn, FwdConfigWidth, RevConfig, RevConfigWidth
using Main.Support

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
isdefined(Main.Device, :check_on) || Base.include(Main.Device, joinpath(@__DIR__, "../support/device/compiled.jl"))
using Main.Device: AMDGCN, NVPTX, DeviceVector, Trap, compiled, emulate, kernel_ir, kernel_job

function result_kernel!(out, mode, f::F, ::Val{RA}, args::Vararg{Any, N}) where {F, RA, N}
    unsafe_store!(out, autodiff_deferred(mode, Const(f), RA, args...))
    return nothing
end

"The result of `autodiff_deferred` in a kernel. `R` is its type."
function in_kernel(R::Type, mode, f, RA::Type, args...)
    out = Ref{R}()
    GC.@preserve out emulate(
        compiled(result_kernel!, Base.unsafe_convert(Ptr{R}, out), mode, f, Val(RA), args...),
        NVPTX(),
    )
    return out[]
end

function check_as_on_host(mode, f, RA::Type, args...)
    expected = autodiff(mode, Const(f), RA, args...)
    @test in_kernel(typeof(expected), mode, f, RA, args...) === expected
end

rounded(x::Float64) = round(x)
EnzymeRules.@easy_rule(rounded(x), (1.0,))

# The reverse rule is not linear in its seed, and saves what only its first half knows.
clipped(x::Float64, limit::Float64; gain::Int = 1) = gain * x

function EnzymeRules.forward(
    ::FwdConfigWidth{1},
    ::Const{typeof(clipped)},
    ::Type{<:Duplicated},
    x::Duplicated,
    limit;
    gain = 1,
)
    return Duplicated(gain * x.val, clamp(gain * x.dval, -limit.val, limit.val))
end

function EnzymeRules.augmented_primal(
    ::RevConfigWidth{1},
    ::Const{typeof(clipped)},
    ::Type{<:Active},
    x::Active,
    limit;
    gain = 1,
)
    return AugmentedReturn(gain * x.val, nothing, (Float32(x.val), true))
end

function EnzymeRules.reverse(
    ::RevConfigWidth{1},
    ::Const{typeof(clipped)},
    seed::Active,
    saved,
    ::Active,
    limit;
    gain = 1,
)
    return (clamp(gain * seed.val, -limit.val, limit.val) + saved[1] * saved[2], limit isa Active ? 0.5 : nothing)
end

function chained(x::Float64, n::Int)
    for k in 1:n
        x = 3 * clipped(x, 2.0) + clipped(1.0, 1.0) + rounded(x) * clipped(x, x; gain = k)
    end
    return x
end

only_forward(x::Float64) = x * x
EnzymeRules.forward(_, ::Const{typeof(only_forward)}, _, x::Duplicated) = Duplicated(x.val^2, 7x.dval)

@testset "rules on values" begin
    check_as_on_host(ReverseWithPrimal, chained, Active, Active(0.25), Const(3))
    check_as_on_host(Forward, chained, BatchDuplicated, BatchDuplicated(0.25, (1.0, 0.125)), Const(2))
    check_as_on_host(Reverse, only_forward, Active, Active(3.0))
    check_as_on_host(Forward, only_forward, Duplicated, Duplicated(3.0, 1.0))
    job = kernel_job(
        AMDGCN(),
        result_kernel!,
        (Ptr{Tuple{NTuple{1, Float64}}}(0), Reverse, x -> chained(x, 2), Val(Active), Active(1.0)),
    )
    @test !contains(kernel_ir(job), r"enzymers[_.]rule")
end

lookup(table::DeviceVector, x::Float64) = table[1] * x
EnzymeRules.mutates(::typeof(lookup), _, _) = Val(())

function EnzymeRules.augmented_primal(::RevConfig, ::Const{typeof(lookup)}, ::Type{<:Active}, table, x)
    return AugmentedReturn(lookup(table.val, x.val), nothing, nothing)
end

function EnzymeRules.reverse(::RevConfig, ::Const{typeof(lookup)}, seed::Active, _, table, x::Active)
    table isa Duplicated && (table.dval[1] += 10 * seed.val)
    return (nothing, table.val[2] * seed.val)
end

@testset "rules on arrays" begin
    R, values, shadow = Tuple{Tuple{Nothing, Float64}}, [2.0, 5.0], zeros(2)
    GC.@preserve values shadow begin
        table = Duplicated(DeviceVector(values), DeviceVector(shadow))
        @test in_kernel(R, Reverse, lookup, Active, Const(table.val), Active(1.0)) == ((nothing, 5.0),)
        @test in_kernel(R, set_elementwise(Reverse), lookup, Active, table, Active(1.0)) == ((nothing, 5.0),)
        @test shadow == [10.0, 0.0]
        @test contains(refusal(() -> in_kernel(R, Reverse, lookup, Active, table, Active(1.0))), "at the same time")
    end
end

identical(x::Float64) = x === 2.5 ? x * x : 3x
through_logarithm(x::Float64) = exp(log(x) + 1)
guarded(x::Float64) = ifelse(x > 0, exp(log(x)), 2x)

@testset "derivatives that would be lost" begin
    R = Tuple{Tuple{Float64}}
    @test in_kernel(R, Reverse, identical, Active, Active(1.0)) == ((3.0,),)
    @test_throws Trap in_kernel(R, Reverse, identical, Active, Active(2.5))
    @test isnan(in_kernel(R, Reverse, through_logarithm, Active, Active(0.0))[1][1])
    @test isnan(in_kernel(Tuple{Float64}, Forward, through_logarithm, Duplicated, Duplicated(0.0, 1.0))[1])
    @test in_kernel(Tuple{Float64}, Forward, through_logarithm, Duplicated, Duplicated(0.0, 0.0)) == (0.0,)
    @test in_kernel(R, Reverse, guarded, Active, Active(0.0)) == ((2.0,),)
    @test in_kernel(Tuple{Float64}, Forward, guarded, Duplicated, Duplicated(0.0, 1.0)) == (2.0,)
end

record!(log::DeviceVector, x::DeviceVector) = (log[1] = x[1]; nothing)
peek(x::DeviceVector) = (x[1], x[2])
EnzymeRules.inactive(::Union{typeof(record!), typeof(peek)}, _...) = nothing

@testset "inactive functions on arrays" begin
    R, values, shadow, log = Tuple{Tuple{Nothing, Nothing}}, [2.0, 5.0], zeros(2), zeros(1)
    GC.@preserve values shadow log begin
        args = (Const(DeviceVector(log)), Duplicated(DeviceVector(values), DeviceVector(shadow)))
        in_kernel(R, Reverse, (log, x) -> (record!(log, ignore_derivatives(x)); x[1] * sum(peek(x))), Active, args...)
        @test shadow == [7.0, 0.0] && log == [2.0]
        overwriting = () -> in_kernel(R, Reverse, (log, x) -> (record!(x, log); x[1]), Active, args...)
        @test contains(refusal(overwriting), "inactive function stores floats")
    end
end

decayed(x::Float64) = 1 / (1 + x)
EnzymeRules.@easy_rule(decayed(x), (-1 / (1 + x)^2,))

@testset "a rule that absorbs a pole gives a NaN" begin
    @test isnan(in_kernel(Tuple{Tuple{Float64}}, Reverse, x -> decayed(1 / x), Active, Active(0.0))[1][1])
end

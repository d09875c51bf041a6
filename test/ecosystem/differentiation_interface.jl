# Needs: ADTypes, DifferentiationInterface

using ADTypes, EnzymeRS, LinearAlgebra, SparseArrays, Test, Main.Support
import DifferentiationInterface as DI

loss(x, p, buffer) = (buffer .= p .* x.^3; sum(buffer))
pairs!(y, x) = (y .= x[1] .* x; nothing)

@testset "$backend" for backend in (AutoEnzymeRS(), AutoEnzymeRS(; mode = Forward), AutoEnzymeRS(; mode = Reverse))
    x, contexts = [1.0, 2.0], (DI.Constant(2.0), DI.Cache(zeros(2)))
    @test backend isa ADTypes.AbstractADType && DI.check_available(backend)
    @test DI.value_and_gradient(loss, backend, x, contexts...) == (18.0, [6.0, 24.0])
    @test DI.gradient!(loss, ones(2), backend, x, contexts...) == [6.0, 24.0]
    @test DI.jacobian(pairs!, zeros(2), backend, x) == [2.0 0.0; 2.0 1.0]
    @test DI.derivative(sin, backend, 0) == 1.0
    @test DI.pushforward(identity, backend, x, (x,)) == (x,)
    @test DI.hessian(loss, backend, x, contexts...) == [12.0 0.0; 0.0 24.0]
end

@testset "a Hessian by two reverse back ends" begin
    backend = AutoEnzymeRS(; mode = Reverse)
    @test DI.hessian(x -> x[1] * x[2]^3, DI.SecondOrder(backend, backend), [1.0, 2.0]) == [0 12; 12 12]
end

@testset "modes" begin
    @test ADTypes.mode(AutoEnzymeRS(; mode = Reverse)) === ADTypes.ReverseMode()
    @test DI.pushforward(sqrt, AutoEnzymeRS(; mode = set_strong_zero(Forward)), 0.0, (0.0,)) == (0.0,)
    @test occursin("does not take", refusal(() -> AutoEnzymeRS(; mode = ReverseSplitNoPrimal)))
end

@testset "a dense tangent leaves a sparse argument as it is" begin
    x = sparse([0.0, 2.0])
    @test DI.pushforward(v -> v[2]^2, AutoEnzymeRS(), x, ([1.0, 3.0],)) == (12.0,)
    @test rowvals(x) == [2]
end

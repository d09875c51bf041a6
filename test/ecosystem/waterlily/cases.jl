# Whole simulations in unmodified WaterLily, on the back end that `BACKEND` names.

# The back end is a preference that WaterLily reads as it is precompiled.
let environment = mktempdir()
    write(
        joinpath(environment, "Project.toml"),
        """
        [extras]
        WaterLily = "ed894a53-35f9-47f1-b17f-85db9237eebd"
        [preferences.WaterLily]
        backend = "$BACKEND"
        """,
    )
    insert!(LOAD_PATH, 2, environment)
end

using EnzymeRS, StaticArrays, Test, WaterLily, Main.Support
import ForwardDiff

@test WaterLily.backend == BACKEND

"The value and the derivative of `f` at `x`, in reverse and then in forward mode."
function both_modes(f, x::AbstractFloat)
    (reverse_slope,), reverse_value = autodiff(ReverseWithPrimal, f, Active, Active(x))
    forward_slope, forward_value = autodiff(ForwardWithPrimal, f, Duplicated(x, one(x)))
    return (reverse_value, reverse_slope), (forward_value, forward_slope)
end

function cylinder_force(r::Float64, steps::Int, ν::Float64)
    body = AutoBody((x, t) -> √sum(abs2, x - SA[10.0, 8.1]) - r)
    sim = Simulation((32, 16), (1, 0), 6; ν, T = Float64, body)
    for _ in 1:steps
        sim_step!(sim)
    end
    return WaterLily.total_force(sim)[1]
end

@testset "the force on a cylinder by its radius" begin
    for (value, slope) in both_modes(r -> cylinder_force(r, 5, 0.05), 3.0)
        @test value ≈ -6.39822759457509 rtol = 1.0e-12
        @test slope ≈ -4.293253281733819 rtol = 1.0e-12
    end
end

@testset "a long laminar run, which is checkpointed" begin
    # With a viscosity of 0.05 the flow amplifies rounding, and ForwardDiff's slope after 500 steps is 4e87.
    force(r) = cylinder_force(r, 500, 0.3)
    reverse, forward = with_tape_limit(() -> both_modes(force, 3.0), 2.0e7)
    @test reverse[1] ≈ forward[1] rtol = 1.0e-10
    @test reverse[2] ≈ forward[2] rtol = 1.0e-8
    @test reverse[2] ≈ (force(3 + 1.0e-6) - force(3 - 1.0e-6)) / 2.0e-6 rtol = 1.0e-7
end

const CHORD = 8

function flapping_foil(position::Float32, phase::Real)
    frequency, pitch = 0.3f0 * π / CHORD, Float32(π / 18)
    function to_foil(x, t)
        s, c = sincos(pitch * cos(frequency * t + phase))
        nose = SA[position, 2 + sin(frequency * t + phase) / 2] * CHORD
        return SA[c -s; s c] * (x - nose)
    end
    distance(ξ, t) = √sum(abs2, ξ - SA[clamp(ξ[1], 0, CHORD), 0]) - 1.5f0
    return AutoBody(distance, to_foil)
end

function mean_thrust(phase::T) where {T}
    body = flapping_foil(1.5f0, zero(phase)) + flapping_foil(4.0f0, phase)
    # The default scheme has a limiter, whose kinks make the slope depend on rounding.
    sim = Simulation((8CHORD, 4CHORD), (1, 0), CHORD; ν = CHORD / 50, λ = cds, T, body)
    impulse = zero(T)
    for _ in 1:12
        step = sim.flow.Δt[end]
        sim_step!(sim)
        impulse += step * WaterLily.total_force(sim)[1]
    end
    return impulse / (WaterLily.time(sim) * CHORD)
end

@testset "the mean thrust of two foils by their phase, in Float32" begin
    expected = ForwardDiff.derivative(mean_thrust, 1.0f0)
    for (value, slope) in both_modes(mean_thrust, 1.0f0)
        @test value ≈ mean_thrust(1.0f0) rtol = 1.0e-4
        @test slope ≈ expected rtol = 5.0e-3
    end
end

# Needs: JLArrays, StaticArrays, WaterLily
#
# A simulation on GPU arrays, whose kernels JLArrays runs on the host.

using EnzymeRS, JLArrays, StaticArrays, Test, WaterLily, Main.Support

function cylinder_force(radius::Float64, mem::M) where {M}
    body = AutoBody((x, t) -> √sum(abs2, x - SA[10.0, 8.1]) - radius)
    sim = Simulation((32, 16), (1, 0), 6; ν = 0.3, T = Float64, body, mem)
    for _ in 1:60
        sim_step!(sim)
    end
    return WaterLily.total_force(sim)[1]
end

on_host(radius) = cylinder_force(radius, Array)
on_device(radius) = cylinder_force(radius, JLArray)

@testset "the slope is that of the host, in both modes and with checkpoints" begin
    (expected,) = autodiff(Forward, on_host, Duplicated(3.0, 1.0))
    @test autodiff(Forward, on_device, Duplicated(3.0, 1.0))[1] ≈ expected rtol = 1.0e-8
    with_tape_limit(3.0e7) do
        @test gradient(Reverse, on_device, 3.0)[1] ≈ expected rtol = 1.0e-8
        @test occursin("Checkpointed", sprint(EnzymeRS.tape_report, Reverse, on_device, 3.0))
    end
end

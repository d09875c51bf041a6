# Times the slope of the force on a cylinder in WaterLily, on the back end that its preferences name.
#
#     JULIA_LOAD_PATH=@:test/ecosystem:@stdlib scripts/julia benchmark/waterlily.jl

using EnzymeRS, StaticArrays, WaterLily

include("timing.jl")

function force(radius::Float64)
    body = AutoBody((x, t) -> √sum(abs2, x - SA[10.0, 8.1]) - radius)
    sim = Simulation((128, 64), (1, 0), 6; ν = 0.05, T = Float64, body)
    for _ in 1:5
        sim_step!(sim)
    end
    return WaterLily.total_force(sim)[1]
end

slope() = Base.invokelatest(gradient, Reverse, force, 3.0)

start = ccall(:clock, Clong, ())
slope()
first_call = (ccall(:clock, Clong, ()) - start) / 1.0e6
plain, both = least_times(() -> force(3.0), slope)
print_header("Back end", "First gradient (s)", "Simulation (ms)", "Gradient (ms)", "Ratio")
print_row(WaterLily.backend, first_call, 1000plain, 1000both, both / plain)

# Times the gradient of ten steps of two spectral solvers, with FFTW's plans made beforehand.
#
#     JULIA_LOAD_PATH=@:test/ecosystem:@stdlib scripts/julia benchmark/spectral.jl

using EnzymeRS, FFTW, LinearAlgebra

include("timing.jl")

const STEPS, DT = 10, 1.0e-3

"Burgers' equation on a circle, with new arrays in each step."
function burgers(u::Vector{Float64}, (; plan, ik, decay))
    for _ in 1:STEPS
        û = plan * u
        slope = plan \ (ik .* û)
        u = plan \ (decay .* (û .- DT .* (plan * (u .* slope))))
    end
    return sum(abs2, u)
end

function burgers_in_place(start::Vector{Float64}, (; plan, ik, decay))
    u, slope, û, work = copy(start), similar(start), similar(ik), similar(ik)
    for _ in 1:STEPS
        mul!(û, plan, u)
        work .= ik .* û
        ldiv!(slope, plan, work)
        slope .*= u
        mul!(work, plan, slope)
        û .= decay .* (û .- DT .* work)
        ldiv!(u, plan, û)
    end
    return sum(abs2, u)
end

"The nonlinear Schrödinger equation on a torus, by splitting each step."
function schroedinger(start::Matrix{Float64}, (; plan, phase))
    ψ = complex.(start)
    for _ in 1:STEPS
        plan * ψ
        ψ .*= phase
        plan \ ψ
        ψ .*= cis.(DT .* abs2.(ψ))
    end
    return sum(z -> real(z)^2, ψ)
end

function circle(n::Int)
    k = rfftfreq(n, n)
    return sinpi.(2 .* (1:n) ./ n), (; plan = plan_rfft(zeros(n)), ik = im .* k, decay = exp.(-0.01DT .* k.^2))
end

function torus(n::Int)
    k = fftfreq(n, n)
    phase = cis.(-DT .* (k.^2 .+ k'.^2))
    return reshape(spread(n^2), n, n), (; plan = plan_fft!(zeros(ComplexF64, n, n)), phase)
end

function time_solver(f::F, x::Array{Float64}, grid::NamedTuple) where {F}
    count = cld(20_000, length(x))
    plain, both = least_processor_times(
        () -> foreach(_ -> f(x, grid), 1:count),
        () -> foreach(_ -> gradient(Reverse, f, x, Const(grid)), 1:count);
        rounds = 20,
    )
    microseconds = 1.0e6 / (count * STEPS)
    return print_row(f, join(size(x), " × "), microseconds * plain, microseconds * both, both / plain)
end

print_header("Solver", "Grid", "Step (µs)", "Gradient (µs)", "Ratio")
for f in (burgers, burgers_in_place), n in (256, 4096, 65536)
    time_solver(f, circle(n)...)
end
time_solver(schroedinger, torus(128)...)

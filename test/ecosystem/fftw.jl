# Needs: FFTW

using EnzymeRS, FFTW, LinearAlgebra, Test, Main.Support

const SIZES = ((6, 5), (5, 4), (1, 2), (2, 1))
const REGIONS = ([1], [2], [1, 2], [2, 1])

applied(x, p) = p * x

"Checks a transform of every size and region, all with the same compiled derivative."
function check_plans(plan, T::Type)
    for size in SIZES, region in REGIONS
        x = sample(T, 1, size...)
        check_rules(applied, x, Const(plan(copy(x), region)))
    end
end

@testset "$plan" for plan in (plan_fft, plan_bfft!, plan_ifft, plan_dct)
    check_plans(plan, ComplexF64)
end

@testset "$plan" for plan in (plan_rfft, plan_dct!, plan_idct)
    check_plans(plan, Float64)
end

# The inputs are not Hermitian, as a tangent or an adjoint need not be.
@testset "to real, of even and odd length" for odd in 0:1
    check_plans(ComplexF64) do x, region
        return plan_brfft(x, max(1, 2 * (size(x, region[1]) - 1) + odd), region)
    end
end

@testset "real to real, of kind $kind" for kind in FFTW.R2HC:FFTW.RODFT11
    for size in ((6, 5), (5, 2)), region in REGIONS
        x = sample(Float64, 1, size...)
        check_rules(applied, x, Const(FFTW.plan_r2r(x, [kind, FFTW.REDFT01][eachindex(region)], region)))
    end
end

@testset "functions that make their own plans" begin
    check_rules(
        x -> (fft(x), ifft(x, 2), irfft(rfft(x, (3, 1)).^2, 2, (3, 1)), idct(dct(x, 1).^2)),
        sample(Float64, 1, 4, 3, 2),
    )
    check_rules(z -> fftshift(ifft!(fft!(z) .* fftfreq(6))), sample(ComplexF64, 1, 6))
    check_rules(x -> irfft(rfft(x).^2, 7), sample(Float32, 1, 7))
    check_rules((α, z) -> (p = α * plan_fft(z); (p * z, p \ z, p' * z)), 0.7, sample(ComplexF64, 1, 6))
end

@testset "views with strides and another alignment" begin
    check_rules(A -> (fft!(view(A, 2, :)); rfft(view(real(A), 2:4, 2))), sample(ComplexF64, 1, 4, 5))
end

const PLAN = plan_rfft(zeros(4, 3); flags = FFTW.MEASURE)
const SPECTRUM = zeros(ComplexF64, 3, 3)

function filtered(x)
    z = similar(x)
    mul!(SPECTRUM, PLAN, x.^2)
    SPECTRUM .*= 1:3
    ldiv!(z, PLAN, SPECTRUM)
    return dot(z, x) + x[1] * sum(abs2, rfft([1.0, 2, 3, 4]))
end

@testset "every mode and second order, with a constant plan and buffer" begin
    check_gradient(filtered, sample(Float64, 1, 4, 3))
    check_hessian(filtered, sample(Float64, 1, 4, 3))
    check_hessian(x -> sum(abs2, fft!(complex(x)).^2), wave(5))
end

@testset "a plan in a differentiated struct, whose shadow is used twice" begin
    model = (; plan = plan_rfft(zeros(6)), u = wave(6))
    shadow, energy = make_zero(model), m -> sum(abs2, m.plan \ (m.plan * m.u))
    foreach(_ -> autodiff(Reverse, energy, Active, Duplicated(model, shadow)), 1:2)
    @test shadow.u ≈ 4 * model.u
    make_zero!(shadow)
    @test iszero(shadow.u) && energy(model) ≈ sum(abs2, model.u)
end

@testset "FFTW's own errors pass through" begin
    @test_throws ArgumentError gradient(Reverse, x -> sum(abs2, PLAN * x), zeros(5, 3))
end

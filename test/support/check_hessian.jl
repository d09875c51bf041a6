"""
    check_hessian(f, x; rtol, nested)

Tests `hvp` of the scalar function `f`, which must leave `x` as it is, against finite differences of its
gradient. If `nested`, it tests forward over reverse and reverse over forward too.
"""
function check_hessian(f, x::Array{Float64}; rtol::Float64 = 1.0e-6, nested::Bool = true)
    slope(z) = gradient(Reverse, f, z)[1]
    along(z, direction) = autodiff(Forward, f, Duplicated(z, direction))[1]
    v = reshape(wave(length(x); shift = 0.2), size(x))
    step = rtol > 1.0e-6 ? 4.0e-3 : 1.0e-4
    expected = only(finite_gradient(t -> slope(x + t[1] * v), [0.0]; step))
    for _ in 1:2
        input = copy(x)
        @test hvp(f, input, v) ≈ expected rtol = rtol
        if nested
            derivative, value = autodiff(ForwardWithPrimal, slope, Duplicated(input, copy(v)))
            @test derivative ≈ expected rtol = rtol
            @test value ≈ slope(x) rtol = rtol
            by_point, by_direction = gradient(Reverse, along, input, copy(v))
            @test by_point ≈ expected rtol = rtol
            @test by_direction ≈ slope(x) rtol = rtol
        end
        @test input == x
        GC.gc(false)
    end
    return nothing
end

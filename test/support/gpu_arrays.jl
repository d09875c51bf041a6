# A check for the tests that use JLArrays.

JLArrays.GPUArrays.allowscalar(false)

"Checks `f` on a `JLArray` in reverse and forward mode, against finite differences on an `Array`."
function check_on_device(f, x::Array{Float64})
    expected, direction = finite_gradient(f, x), reshape(wave(length(x)), size(x))
    input = JLArray(x)
    (; derivs, val) = gradient(ReverseWithPrimal, f, input)
    @test val == f(JLArray(x))
    @test derivs[1] isa JLArray
    @test Array(derivs[1]) ≈ expected rtol = 1.0e-6
    @test Array(input) == x
    @test autodiff(Forward, f, Duplicated(input, JLArray(direction)))[1] ≈ sum(expected .* direction) rtol = 1.0e-6
    return nothing
end

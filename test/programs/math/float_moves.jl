# Floats that are only moved as integers keep their derivatives.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

bits(x::Float64) = reinterpret(UInt64, x)

chosen(x) = reinterpret(Float64, x[1] > x[2] ? bits(x[1]) : bits(x[2]^2))
@testset "chosen" check_gradient(chosen, [0.7, 1.3])

function swapped(x)
    a, b = bits(x[1]), bits(x[2]^2)
    for _ in 1:(length(x) + 1)
        a, b = b, a
    end
    return reinterpret(Float64, a) * sin(reinterpret(Float64, b))
end
@testset "swapped" check_gradient(swapped, [0.7, 1.3])

function packed(x)
    low, high = reinterpret(UInt32, Float32(x[1])), reinterpret(UInt32, Float32(x[2]))
    word = x[1] > 0 ? UInt64(high) << 32 | low : UInt64(low) << 32 | high
    return Float64(reinterpret(Float32, (word >> 32) % UInt32))^2 * reinterpret(Float32, word % UInt32)
end
@testset "packed" check_gradient(packed, [0.7, 1.3]; rtol = 1.0e-3)

half_of(x) = Float64(reinterpret(Float32, bits(x[1]) % UInt32))

@testset "a float that is cut in two, $mode" for mode in (Forward, Reverse)
    caught = try
        gradient(mode, half_of, [0.7])
    catch e
        e
    end
    @test caught isa EnzymeRSError
    @test caught.code == "A4"
end

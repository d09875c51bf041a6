# Ranges whose ends have derivatives.

using Test, Main.Support

weighted(r) = sum(sin(i * r[i]) for i in eachindex(r))

function constructed(x)
    a, b, h = x
    return weighted(range(a, b; length = 5)) +
        weighted(range(a; step = h, length = 4)) +
        weighted(range(; stop = b, step = h, length = 3)) +
        weighted(a:h:(b + 0.1)) +
        weighted(a:(b + 0.5)) +
        weighted(LinRange(a, b, 4)) +
        weighted(range(a; length = 3)) +
        weighted(range(0, b, 3)) +
        weighted(range(Float64(a), a * b, 2))
end

# Arithmetic on a range is in twice the precision, which has shortcuts for zero.
function transformed(x)
    a, b, h = x
    r = range(a, b, 5)
    return weighted(h * r) +
        weighted(r / h) +
        weighted(r .+ h) +
        weighted(h .- r) +
        weighted(r + r) +
        weighted(reverse(r)) +
        weighted(r[2:2:4]) +
        weighted(a .* (1:3)) +
        weighted((0:0.5:1) .* a) +
        weighted((0:3) ./ b) +
        sum(r) * step(r) +
        last(r) * maximum(r) +
        sum(abs2, collect(r))
end

for point in ([0.0, 1.0, 0.25], [-1.0, 1.0, 0.5], [0.137, 1.713, 0.291])
    @testset "constructed at $point" check_unbatched(constructed, point)
    @testset "transformed at $point" check_unbatched(transformed, point)
end

geometric(x) = weighted(logrange(x[1], x[2], 5)) + weighted(logrange(x[1], x[2], 2))
@testset "geometric" check_unbatched(geometric, [1.0, 4.0])
@testset "geometric with equal ends" check_unbatched(geometric, [0.7, 0.7])

single_precision(x) = weighted(range(Float32(x[1]), Float32(x[2]), 4) * Float32(x[1])) +
    weighted(logrange(1 + Float32(x[1]), Float32(x[2]), 3))
@testset "single_precision" check_unbatched(single_precision, [0.0, 1.5]; rtol = 1.0e-3)

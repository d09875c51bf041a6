# `Core.BFloat16`, which has only intrinsics until a package gives it methods. All values here are exact in it.
# Bounds checks: forced

using EnzymeRS, Test
using Core: BFloat16
using Core.Intrinsics: add_float, fpext, fptrunc, mul_float, sqrt_llvm

narrow(v) = fptrunc(BFloat16, v)
wide(v::BFloat16) = fpext(Float32, v)
plus(a, b) = add_float(a, b)
times(a, b) = mul_float(a, b)

struct Pixel
    tag::Int16
    value::BFloat16
    other::Float16
end

summed(x) = wide(reduce(plus, narrow.(x)))
squares(x) = (v = copy(narrow.(x)); wide(reduce(plus, times.(v, v))))
in_structs(x) = sum(p -> wide(p.value) * p.tag + p.other, copy([Pixel(2, narrow(v), v) for v in x]))
boxed(x) = sum(v -> wide(times(v, v))::Float32, Any[narrow(v) for v in x])
roots(x) = sum(v -> wide(sqrt_llvm(narrow(v))), x)
cut(x) = sum(v -> wide(times(narrow(v), ignore_derivatives(narrow(v)))), x)

function in_unions(x)
    mixed = Union{BFloat16, Float16}[narrow(x[1]), Float16(x[2]), narrow(x[3])]
    return sum(v -> v isa BFloat16 ? 2wide(v) : 3Float32(v), mixed)
end

const X = Float32[1, 4, 16]

@testset "$f" for (f, expected) in (
        summed => [1, 1, 1],
        squares => 2X,
        in_structs => [3, 3, 3],
        boxed => 2X,
        roots => 0.5 ./ sqrt.(X),
        cut => X,
        in_unions => [2, 3, 2],
    )
    @test gradient(Reverse, f, X)[1] == expected
    @test collect(gradient(Forward, f, X)[1]) == expected
end

# Julia's own compiler aborts on some processors if it vectorises these conversions.
converted(f, x) = map(v -> Base.inferencebarrier(f)(v), collect(x))

@testset "arguments and results" begin
    f(v) = reduce(plus, times.(v, v))
    # Long enough to vectorise.
    x = repeat(Float32[1, 0.5], 40)
    @test converted(wide, gradient(Reverse, f, converted(narrow, x))[1]) == 2x
    @test converted(wide, gradient(Forward, f, converted(narrow, X))[1]) == 2X
    @test wide(gradient(Reverse, v -> times(v, v), narrow(3.0f0))[1]) == 6
    @test wide(make_zero(Ref(narrow(3.0f0)))[]) == 0
    @test hvp(v -> narrow(v * v), 3.0f0, 1.0f0) == 2
end

# Explicit vectors, as SIMD packages write them.
# Bounds checks: forced

using Test, Main.Support

const Lanes = NTuple{4, VecElement{Float64}}

for (name, code) in (
        :add => "%r = fadd <4 x double> %0, %1",
        :multiply => "%r = fmul fast <4 x double> %0, %1",
        :divide => "%r = fdiv <4 x double> %0, %1",
        :interleave => "%r = shufflevector <4 x double> %0, <4 x double> %1, <4 x i32> <i32 0, i32 5, i32 0, i32 7>",
        :larger => "%c = fcmp ogt <4 x double> %0, %1\n%r = select <4 x i1> %c, <4 x double> %0, <4 x double> %1",
    )
    @eval $name(a::Lanes, b::Lanes) = Base.llvmcall($(code * "\nret <4 x double> %r"), Lanes, Tuple{Lanes, Lanes}, a, b)
end

root(a::Lanes) = ccall("llvm.sqrt.v4f64", llvmcall, Lanes, (Lanes,), a)
magnitude(a::Lanes) = ccall("llvm.fabs.v4f64", llvmcall, Lanes, (Lanes,), a)
fused(a::Lanes, b::Lanes, c::Lanes) = ccall("llvm.fma.v4f64", llvmcall, Lanes, (Lanes, Lanes, Lanes), a, b, c)
total(s, a::Lanes) = ccall("llvm.vector.reduce.fadd.v4f64", llvmcall, Float64, (Float64, Lanes), s, a)
product(s, a::Lanes) = ccall("llvm.vector.reduce.fmul.v4f64", llvmcall, Float64, (Float64, Lanes), s, a)
largest(a::Lanes) = ccall("llvm.vector.reduce.fmax.v4f64", llvmcall, Float64, (Lanes,), a)
smallest(a::Lanes) = ccall("llvm.vector.reduce.fminimum.v4f64", llvmcall, Float64, (Lanes,), a)

pack(x, i) = ntuple(k -> VecElement(x[i + k - 1]), Val(4))
load(x, i) = GC.@preserve x unsafe_load(Ptr{Lanes}(pointer(x, i)))
store!(x, v, i) = GC.@preserve x unsafe_store!(Ptr{Lanes}(pointer(x, i)), v)

@noinline step(s, v) = fused(interleave(s, v), v, root(magnitude(v)))

function vector_kernel(x)
    s, y = pack(x, 1), zero(x)
    for i in 1:4:length(x)
        v = load(x, i)
        s = add(step(s, v), divide(larger(s, v), multiply(v, v)))
        store!(y, s, i)
    end
    return total(x[1], s) + s[mod1(length(x), 3)].value + sum(abs2, y)
end
@testset "vector_kernel" check_gradient(vector_kernel, wave(8; shift = 2.0))

reductions(x) = product(x[5], pack(x, 1)) + largest(pack(x, 2)) * smallest(pack(x, 1))
@testset "reductions" check_gradient(reductions, [0.3, 0.0, -1.2, 0.8, 0.6])

function array_of_vectors(x)
    vectors = [pack(x, i) for i in 1:3]
    return total(0.0, reduce(multiply, copy(vectors)))
end
@testset "array_of_vectors" check_gradient(array_of_vectors, wave(6))

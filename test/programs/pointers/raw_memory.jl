# Pointers, `Memory`, reinterpretation and the C library.

using EnzymeRS, Test, Main.Support

function through_pointers(x)
    y = similar(x)
    GC.@preserve x y begin
        p, q = pointer(x), pointer(y)
        for i in eachindex(x)
            unsafe_store!(q, unsafe_load(p, i) * unsafe_load(p + 8), i)
        end
        unsafe_copyto!(q + 8, p, 2)
        last = unsafe_load(pointer(y, length(y)))
    end
    return sum(abs2, y) * last
end
@testset "through_pointers" check_gradient(through_pointers, wave(5))

function walking_pointer(x)
    s = 0.0
    GC.@preserve x begin
        p = pointer(x)
        stop = p + sizeof(x)
        while p < stop
            s = sin(s) + unsafe_load(p)^2
            p += 8
        end
    end
    return s
end
@testset "walking_pointer" check_unbatched(walking_pointer, wave(5))

@noinline sum_of_squares(span::Tuple{Ptr{Float64}, Int}) = sum(i -> unsafe_load(span[1], i)^2, 1:span[2])
passed_pointer(x) = GC.@preserve x sum_of_squares((pointer(x, 2), 3))
@testset "passed_pointer" check_unbatched(passed_pointer, wave(5))

function wrapped(x)
    y = x.^2
    GC.@preserve y begin
        window = unsafe_wrap(Array, pointer(y, 2), 3)
        window[1] *= window[3]
        s = sum(abs2, window) * prod(unsafe_wrap(Array, pointer(y), (2, 2)))
        s += abs(unsafe_wrap(Memory{ComplexF64}, Ptr{ComplexF64}(pointer(y)), 2)[2])
    end
    return s + sum(y)
end
@testset "wrapped" check_gradient(wrapped, wave(5))

function c_copies(x)
    y, z = x.^2, sin.(x)
    ccall(:memcpy, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{Cvoid}, Csize_t), y, x, 16)
    GC.@preserve y z begin
        ccall(:memmove, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{Cvoid}, Csize_t), pointer(y, 2), y, 8 * (length(y) - 1))
        ccall(:memset, Ptr{Cvoid}, (Ptr{Cvoid}, Cint, Csize_t), pointer(z, 2), 0, 8 * (length(z) - 3))
    end
    return sum(y .* (z .+ x))
end
@testset "c_copies" check_gradient(c_copies, wave(6))

function pointer_to_reference(x)
    cell = Ref((x[1], x[2]^2))
    GC.@preserve cell begin
        p = Ptr{Float64}(pointer_from_objref(cell))
        unsafe_store!(p, unsafe_load(p, 2) * x[3])
    end
    return cell[][1] * cell[][2]
end
@testset "pointer_to_reference" check_unbatched(pointer_to_reference, wave(3))

function plain_memory(x)
    m = Memory{Float64}(undef, length(x) + 1)
    fill!(m, x[1])
    copyto!(m, 2, x, 1, length(x) - 1)
    ref = memoryref(m, 3)
    ref[] *= memoryref(ref, 2)[]
    return sum(abs2, copy(m)) + sum(Base.wrap(Array, ref, (2,)))
end
@testset "plain_memory" check_unbatched(plain_memory, wave(5))

function reinterpreted(x)
    y = x.^2
    z = reinterpret(ComplexF64, y)
    z[1] *= z[2]
    pairs = reinterpret(reshape, NTuple{2, Float64}, reshape(y, 2, :))
    back = reinterpret(Float64, [cis(a) for a in x])
    return sum(prod, pairs) + abs(z[3]) + back[2] * back[3] + sum(abs2, vec(reshape(y, 3, :)'))
end
@testset "reinterpreted" check_unbatched(reinterpreted, wave(6))

struct Point
    x::Float64
    y::Float64
end
function reinterpreted_structs(x)
    points = reinterpret(Point, x)
    z = reinterpret(ComplexF64, (x[1], x[2]))
    return sum(p -> p.x * p.y^2, points) + abs(z) + sum(reinterpret(Float64, collect(points)))
end
@testset "reinterpreted_structs" check_unbatched(reinterpreted_structs, wave(6))

bits(a) = reinterpret(UInt64, a)
float_of(b) = reinterpret(Float64, b)

function sign_tricks(x)
    a, b, c = x
    return float_of(bits(a) & ~bits(-0.0)) * float_of(bits(b) ⊻ bits(-0.0)) +
        float_of(bits(c) ⊻ (bits(b) & bits(-0.0))) +
        float_of(bits(a)) * (bits(c) >> 52 & 0x07ff)
end
@testset "sign_tricks" check_unbatched(sign_tricks, [-0.7, -1.3, 0.4])

function exponent_tricks(x)
    a, b, c = x
    return float_of(bits(a) & 0x000fffffffffffff | bits(1.0)) * float_of(bits(b) + trunc(Int, 9c) << 52) +
        float_of(bits(c) | bits(1.0))^2
end
@testset "exponent_tricks" begin
    check_unbatched(exponent_tricks, [-0.7, -5.3, 0.4])
    raised(a) = reinterpret(Float32, reinterpret(UInt32, a) | 0x01000000)
    @test gradient(Reverse, raised, -1.0f-40) == (2.0f0,)
    @test hvp(x -> float_of(bits(x[1]) + 1 << 52)^2, [0.7], [1.0]) == [8.0]
end

"Whether each mode gives the gradient or refuses."
function is_right_or_refused(f, x)
    return all((Forward, Reverse)) do mode
        try
            return isapprox(gradient(mode, f, x)[1], finite_gradient(f, x); rtol = 1.0e-5)
        catch e
            return e isa EnzymeRSError
        end
    end
end

@noinline opaque_bits(a) = bits(a)
@noinline opaque_float(b) = float_of(b)
@noinline copy_bytes!(p::Ptr{UInt8}, q::Ptr{UInt8}) = unsafe_copyto!(p, q, 8)
@noinline squared!(p::Ptr{Float64}, a) = unsafe_load(unsafe_store!(p, a^2))
@noinline word(p::Ptr{Cvoid}) = unsafe_load(Ptr{UInt64}(p))
@noinline word(span::Tuple{Ptr{UInt64}, Int}) = unsafe_load(span...)
function in_c_memory(x)
    p = Ptr{Float64}(Libc.malloc(8))
    unsafe_store!(p, x[1])
    y = unsafe_load(p)^2
    Libc.free(p)
    return y
end

@testset "bit trick $i" for (i, f) in enumerate((
        x -> float_of(0x5fe6eb50c7b537a9 - bits(x[1]) >> 1),
        x -> (n = x[1] + 0x1.8p52; float_of(bits(exp2(x[1] - (n - 0x1.8p52))) + bits(n) << 52)),
        x -> Float64(bits(x[1])),
        x -> opaque_float(opaque_bits(x[1])),
        x -> ntoh(hton(x[1]))^2,
        x -> float_of(bits.(x)[1]),
        x -> float_of(copy(reinterpret(UInt64, x))[2]),
        x -> reinterpret(Float64, collect(reinterpret(UInt8, x)))[2],
        x -> (v = zeros(UInt64, 2); reinterpret(Float64, v)[1] = x[1]; float_of(v[1])),
        x -> (v = zeros(UInt8, 16); w = reinterpret(Float64, v); w .= x; w[1] * w[2]),
        x -> (
            v = zeros(UInt8, 16);
            GC.@preserve v x unsafe_copyto!(Ptr{Float64}(pointer(v)), pointer(x), 2);
            reinterpret(Float64, v)[1]
        ),
        x -> GC.@preserve(x, unsafe_load(Ptr{Float64}(UInt(pointer(x)) ⊻ length(x) ⊻ 2))^2),
        x -> float_of(x[1] > x[2] ? bits(x[1]) : bits(x[2]^2)),
        x -> float_of(max(bits(x[1]), bits(x[2]))),
        x -> Float64(big(x[1])^2),
        x -> GC.@preserve(x, float_of(unsafe_wrap(Array, Ptr{UInt64}(pointer(x)), 2)[1])),
        x -> (y = 2x; GC.@preserve(x, y, copy_bytes!(Ptr{UInt8}(pointer(y)), Ptr{UInt8}(pointer(x)))); y[1]^2),
        x -> (v = zeros(UInt8, 8); GC.@preserve v squared!(Ptr{Float64}(pointer(v)), x[1])),
        x -> GC.@preserve(x, float_of(word(Ptr{Cvoid}(pointer(x))))),
        x -> GC.@preserve(x, float_of(word((Ptr{UInt64}(pointer(x)), 2)))),
        in_c_memory,
    ))
    @test is_right_or_refused(f, [0.7, 1.3])
end

const BESSEL_LINE = @__LINE__() + 1
bessel(x) = ccall((:j0, Base.Math.libm), Float64, (Float64,), x[1])

@testset "a C function without a rule, $mode" for mode in (Forward, Reverse)
    text = refusal(() -> gradient(mode, bessel, [0.5]))
    @test occursin("`j0`", text)
    @test occursin("raw_memory.jl:$BESSEL_LINE", text)
end

c_functions(x) = ccall((:sin, Base.Math.libm), Float64, (Float64,), x[1]) *
    bessel((0.5,)) *
    bessel(ignore_derivatives((1.0,)))
@testset "c_functions" check_unbatched(c_functions, [0.4])

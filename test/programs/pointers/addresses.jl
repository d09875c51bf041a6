# Addresses of active memory, and memory that Julia does not manage.

using EnzymeRS, Test
using Main.Support

const MAILBOX, WORKSPACE = zeros(UInt, 2), zeros(2)
const WRAPPED = unsafe_wrap(Array, pointer(WORKSPACE, 2), 1)
const RAW = (start = pointer(WORKSPACE),)

post_pointer(x) = (GC.@preserve x unsafe_store!(Ptr{Ptr{Float64}}(pointer(MAILBOX)), pointer(x)); sum(x))
post_integer(x) = (GC.@preserve x MAILBOX[1] = UInt(pointer(x, 2)); sum(x))

@noinline boxed(v) = Ref(v)

function by_address(x)
    r = boxed(x[1])
    return GC.@preserve r (unsafe_pointer_to_objref(pointer_from_objref(r))::typeof(r))[]
end

through_pointer(x, raw) = (unsafe_store!(raw.start, x[1]^2); unsafe_load(raw.start, length(x)))

@testset "addresses that leave the derivative's sight" begin
    for mode in (Forward, Reverse)
        for f in (post_pointer, post_integer, by_address)
            @test occursin("address of active memory", refusal(() -> gradient(mode, f, [1.0, 2.0])))
        end
        shared = x -> (WORKSPACE .= x; WRAPPED[1] * x[1])
        @test occursin("`unsafe_wrap`", refusal(() -> gradient(mode, shared, [2.0, 3.0])))
        @test occursin("does not manage", refusal(() -> gradient(mode, through_pointer, [2.0], Const(RAW))))
    end
end

function scratch_memory(x)
    p = Ptr{Float64}(Libc.malloc(8 * length(x)))
    foreach(i -> unsafe_store!(p, x[i]^2, i), eachindex(x))
    y = prod(i -> unsafe_load(p, i), eachindex(x))
    Libc.free(p)
    return y
end

const TABLE, SETTINGS = [0.0], Any[1]
whole_part(v) = (ccall(:modf, Float64, (Float64, Ptr{Float64}), 2.5, v); v[1])

@testset "calls of C" begin
    check_unbatched(scratch_memory, wave(3))
    check_unbatched(wave(2)) do x
        zeroed = unsafe_wrap(Array, Ptr{Float64}(Libc.calloc(2, 8)), 2; own = true)
        return sum(zeroed .+= x.^2)
    end
    check_gradient(x -> 2 * ccall(:jl_box_float64, Any, (Float64,), x[1])::Float64, [2.0])
    check_gradient(x -> x[1] * whole_part(copy(TABLE)) * (SETTINGS[1] + 1)::Int, [2.0])
end

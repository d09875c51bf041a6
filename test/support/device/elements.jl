"Kernels on arrays like CUDA.jl's, whose elements may be structs."
module Arrays
using Core: LLVMPtr
using Main.Device: DeviceVector, @external, barrier, shared_pointer, thread

struct Elements{T, N, Space} <: DenseArray{T, N}
    pointer::LLVMPtr{T, Space}
    size::Dims{N}
end

Elements{T}(a::DeviceVector, size::Int...) where {T} = Elements(reinterpret(LLVMPtr{T, 1}, a.pointer), size)
Base.size(a::Elements) = a.size
Base.IndexStyle(::Type{<:Elements}) = IndexLinear()
Base.getindex(a::Elements, i::Int) = (checkbounds(a, i); unsafe_load(a.pointer, i, Val(8)))
Base.setindex!(a::Elements, x, i::Int) = (checkbounds(a, i); unsafe_store!(a.pointer, x, i, Val(8)))

function complex_kernel!(gpu, y, x)
    z, i = Elements{ComplexF64}(x, 4), thread(gpu)
    cached = @external("llvm.nvvm.ldg.global.f.f64.p1", Float64, pointer(x, i), Int32(8))
    y[i] = abs2(z[i] * z[5 - i]) + cached * sum(view(Elements{Float64}(x, 2, 4), :, i))
    return nothing
end

function complex_reference(x)
    z = reinterpret(ComplexF64, x)
    return abs2.(z .* reverse(z)) .+ x[1:4] .* (real.(z) .+ imag.(z))
end

"Two shared arrays of pairs take turns."
    function swapping_kernel!(gpu, y, x, steps::Int)
    old = Elements(shared_pointer(Tuple{Float64, Int}, Val(4), Val(:old)), (4,))
    new = Elements(shared_pointer(Tuple{Float64, Int}, Val(4), Val(:new)), (4,))
    i = thread(gpu)
    old[i] = (x[i], i)
    for _ in 1:steps
        barrier(gpu)
        new[i] = (old[5 - i][1] * x[i] + old[i][2], i)
        old, new = new, old
    end
    y[i] = old[i][1]
    return nothing
end

swapping_reference(x, steps::Int) = foldl((s, _) -> reverse(s) .* x .+ (1:4), 1:steps; init = x)
end

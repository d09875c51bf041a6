# A small device library, in the forms that CUDA.jl, AMDGPU.jl and Metal.jl use.

using Core: LLVMPtr
using EnzymeRS.Layouts: llvm_type

struct NVPTX end
struct AMDGCN end
struct AIR end

triple(::NVPTX) = "nvptx64-nvidia-cuda"
triple(::AMDGCN) = "amdgcn-amd-amdhsa"
triple(::AIR) = "air64-apple-macosx14.0.0"

"The code that runs `body` of LLVM's IR on `arguments` of these types, which it calls `%0` and so on."
function inline_ir(declarations::String, body::String, R::Type, types, arguments...)
    parameters = join(("$(llvm_type(T)) %$(i - 1)" for (i, T) in enumerate(types)), ", ")
    result = R === Nothing ? "void" : llvm_type(R)
    code = "$declarations\ndefine $result @entry($parameters) alwaysinline {\nstart:\n$body\n}"
    call = :(Base.llvmcall($((code, "entry")), $R, $(Tuple{types...}), $(arguments...)))
    return Expr(:block, Expr(:meta, :inline), call)
end

"Calls the intrinsic or library function `Name`."
@generated function external(::Val{Name}, ::Type{R}, args::Vararg{Any, N}) where {Name, R, N}
    result, types = R === Nothing ? "void" : llvm_type(R), map(llvm_type, args)
    call = "call $result @$Name($(join(("$T %$(i - 1)" for (i, T) in enumerate(types)), ", ")))"
    body = R === Nothing ? "$call\nret void" : "%result = $call\nret $result %result"
    return inline_ir("declare $result @$Name($(join(types, ", ")))", body, R, args, (:(args[$i]) for i in 1:N)...)
end

macro external(name::String, R, args...)
    return esc(:($external($(Val(Symbol(name))), $R, $(args...))))
end

@inline thread(::NVPTX) = @external("llvm.nvvm.read.ptx.sreg.tid.x", Int32) + 1
@inline thread(::AMDGCN) = @external("llvm.amdgcn.workitem.id.x", Int32) + 1
@inline thread(::AIR) = @external("julia.air.thread_index_in_threadgroup.i32", Int32) + 1

@inline block(::NVPTX) = @external("llvm.nvvm.read.ptx.sreg.ctaid.x", Int32) + 1
@inline block(::AMDGCN) = @external("llvm.amdgcn.workgroup.id.x", Int32) + 1
@inline block(::AIR) = @external("julia.air.threadgroup_position_in_grid.i32", Int32) + 1

"A GPU, and the number of threads in each block."
struct Launch{Target, Threads} end

Launch(target, threads::Int) = Launch{typeof(target), threads}()

@inline target(::Launch{Target}) where {Target} = Target()
@inline threads(::Launch{Target, Threads}) where {Target, Threads} = Threads
@inline thread(gpu::Launch) = thread(target(gpu))
@inline thread_row(::Launch{NVPTX}) = @external("llvm.nvvm.read.ptx.sreg.tid.y", Int32) + 1
@inline block(gpu::Launch) = block(target(gpu))
@inline index(gpu::Launch) = (block(gpu) - 1) * threads(gpu) + thread(gpu)

@inline barrier(::Launch{NVPTX}) = @external("llvm.nvvm.barrier0", Nothing)
@inline barrier(::Launch{AIR}) = @external("air.wg.barrier", Nothing, Int32(2), Int32(1))

@generated function barrier(::Launch{AMDGCN})
    body = """
    fence syncscope("workgroup") release
    call void @llvm.amdgcn.s.barrier()
    fence syncscope("workgroup") acquire
    ret void"""
    return inline_ir("declare void @llvm.amdgcn.s.barrier()", body, Nothing, ())
end

"Calls the function `Name` of the device's mathematical library."
@generated function math(::Launch{Target}, ::Val{Name}, x::T, rest::Vararg{T, N}) where {Target, Name, T, N}
    bits = 8 * sizeof(T)
    symbol = Target === NVPTX ?
        "__nv_$Name$(bits == 32 ? "f" : "")" :
        Target === AMDGCN ? "__ocml_$(Name)_f$bits" : "air.$Name.f$bits"
    return Expr(:block, Expr(:meta, :inline), :(external($(Val(Symbol(symbol))), T, x, rest...)))
end

"The number in GPUCompiler's kernel state."
@generated function kernel_state()
    body = """
    %state = call [1 x i64] @julia.gpu.state_getter()
    %number = extractvalue [1 x i64] %state, 0
    ret i64 %number"""
    return inline_ir("declare [1 x i64] @julia.gpu.state_getter()", body, Int, ())
end

struct DeviceVector{T, Space} <: AbstractVector{T}
    pointer::LLVMPtr{T, Space}
    length::Int
end

Base.size(a::DeviceVector) = (a.length,)

"The memory of a host's array, as an emulated device sees it."
DeviceVector(a::Array{T}) where {T} = DeviceVector(reinterpret(LLVMPtr{T, 1}, pointer(a)), length(a))

"A back end makes this throw a `BoundsError`."
@inline function out_of_bounds(::DeviceVector, ::Int)
    @external("llvm.trap", Nothing)
    return Base.llvmcall("unreachable", Nothing, Tuple{})
end

@generated function element(a::DeviceVector{T, Space}, offset::Int) where {T, Space}
    P = LLVMPtr{T, Space}
    body = "%at = getelementptr inbounds [$(sizeof(T)) x i8], $(llvm_type(P)) %0, i64 %1\nret $(llvm_type(P)) %at"
    return inline_ir("", body, P, (P, Int), :(a.pointer), :offset)
end

@inline function Base.pointer(a::DeviceVector, i::Int)
    1 <= i <= a.length || out_of_bounds(a, i)
    return element(a, i - 1)
end

@generated function load(p::LLVMPtr{T}) where {T}
    type = llvm_type(T)
    return inline_ir("", "%value = load $type, $(llvm_type(p)) %0\nret $type %value", T, (p,), :p)
end

@generated function store!(p::LLVMPtr{T}, value::T) where {T}
    return inline_ir("", "store $(llvm_type(T)) %1, $(llvm_type(p)) %0\nret void", Nothing, (p, T), :p, :value)
end

@inline Base.getindex(a::DeviceVector, i::Int) = load(pointer(a, i))
@inline Base.setindex!(a::DeviceVector{T}, value, i::Int) where {T} = store!(pointer(a, i), convert(T, value))

"Returns the old value."
@generated function atomic_add!(::Launch, p::LLVMPtr{T}, value::T) where {T}
    type = llvm_type(T)
    body = "%old = atomicrmw fadd $(llvm_type(p)) %0, $type %1 monotonic\nret $type %old"
    return inline_ir("", body, T, (p, T), :p, :value)
end

@generated function atomic_add!(::Launch{AIR}, p::LLVMPtr{Float32, 1}, value::Float32)
    declaration = "declare float @air.atomic.global.add.f32(ptr addrspace(1), float, i32, i32, i32, i1)"
    body = """
    %old = call float @air.atomic.global.add.f32(ptr addrspace(1) %0, float %1, i32 0, i32 2, i32 0, i1 false)
    ret float %old"""
    return inline_ir(declaration, body, Float32, (p, Float32), :p, :value)
end

@generated function shared_pointer(::Type{T}, ::Val{N}, ::Val{Name}) where {T, N, Name}
    kind = N == 0 ?
        "external addrspace(3) global [0 x i8]" :
        "internal addrspace(3) global [$(N * sizeof(T)) x i8] undef"
    return inline_ir("@$Name = $kind, align 32", "ret ptr addrspace(3) @$Name", LLVMPtr{T, 3}, ())
end

"An array of `N` elements in shared memory."
@inline shared(::Type{T}, n::Val{N}, name::Val = Val(:tile)) where {T, N} = DeviceVector(shared_pointer(T, n, name), N)

"Applies `shuffle` to each 32 bits of `x`."
@inline by_words(shuffle::F, x::Float32) where {F} = reinterpret(Float32, @inline shuffle(reinterpret(UInt32, x)))

@inline function by_words(shuffle::F, x::Float64) where {F}
    bits = reinterpret(UInt64, x)
    high, low = @inline(shuffle((bits >>> 32) % UInt32)), @inline(shuffle(bits % UInt32))
    return reinterpret(Float64, UInt64(high) << 32 | low)
end

"`x` of another lane. `Kind` is `:down`, `:bfly` or `:idx`, and lanes count from zero."
@generated function shuffle(::Launch{NVPTX}, ::Val{Kind}, x::T, by::Int) where {Kind, T}
    T === Float64 && return :(@inline; shuffle_words(Launch{NVPTX, 32}(), Val(Kind), x, by))
    name = Val(Symbol("llvm.nvvm.shfl.sync.$Kind.", T === Float32 ? "f32" : "i32"))
    return :(@inline; external($name, T, Int32(-1), x, by % Int32, Int32(31)))
end

@inline shuffle_words(gpu::Launch, kind::Val, x, by::Int) = by_words(word -> shuffle(gpu, kind, word, by), x)

@inline function shuffle(gpu::Launch{AMDGCN}, ::Val{Kind}, x, by::Int) where {Kind}
    lane = (thread(gpu) - 1) & 31
    source = Kind === :idx ? by : Kind === :bfly ? lane ⊻ by : ifelse(lane + by < 32, lane + by, lane)
    address = (4 * (source + (thread(gpu) - 1) & 32)) % Int32
    return by_words(word -> @external("llvm.amdgcn.ds.bpermute", UInt32, address, word), x)
end

@generated function shuffle(::Launch{AIR}, ::Val{Kind}, x::Float32, by::Int) where {Kind}
    name = Val(Symbol("air.simd_shuffle", (down = "_down", bfly = "_xor", idx = "")[Kind], ".f32"))
    return :(@inline; external($name, Float32, x, by % Int16))
end

# Checks of kernels that GPUCompiler compiles, on the emulator or on a GPU.

include("backend.jl")
include("../../../benchmark/gpu/driver.jl")

"A function that an emulated thread calls to run `kernel(args...)`, as compiled for NVPTX."
function compiled(kernel, args...; options...)
    passed = kernel_arguments(args)
    ir = kernel_ir(kernel_job(NVPTX(), kernel, args; options...))
    entry = host_function(ir, "kernel", Nothing, [map(typeof, passed)...])
    return () -> entry(passed...)
end

load_kernel(::Emulator, kernel, args...) = compiled(kernel, args...)

function check_on(device, case::Case, mode, T::Type = Float64; width::Int = 1)
    return check_case(case, NVPTX(), mode, T; width, device) do mode, kernel, args
        return load_kernel(device, derivative_kernel, mode, kernel, args...)
    end
end

"Runs one sweep, with a tape for each thread of a grid whose blocks have one row."
function sweep_kernel!(
    ::Val{IsReverse},
    tapes::DeviceVector{Tape},
    mode,
    f::F,
    gpu::Const,
    args::Vararg{Annotation, N},
) where {IsReverse, Tape, F, N}
    types = (typeof(gpu), map(typeof, args)...)
    forward, pullback = autodiff_deferred_thunk(mode, Tape, Const{F}, Const, types...)
    own = pointer(tapes, index(gpu.val))
    if IsReverse
        pullback(Const(f), gpu, args..., unsafe_load(own, 1, Val(8)))
    else
        unsafe_store!(own, forward(Const(f), gpu, args...)[1], 1, Val(8))
    end
    return nothing
end

"Checks a case with its sweeps in two launches, and gives the type of the tape."
function check_split(device, case::Case, mode, T::Type = Float64)::Type
    job, Tape = kernel_job(NVPTX(), Returns(nothing), ()), Nothing
    check_case(case, NVPTX(), mode, T; device) do mode, f, args
        Tape = tape_type(job, mode, Const{typeof(f)}, Const, map(typeof, args)...)
        tapes = upload(device, Vector{Tape}(undef, case.threads * case.blocks))
        forward, pullback = (
            load_kernel(device, sweep_kernel!, Val(is_reverse), tapes, mode, f, args...)
            for is_reverse in (false, true)
        )
        launch(device, forward, case)
        return pullback
    end
    return Tape
end

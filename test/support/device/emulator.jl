# Runs LLVM IR for a GPU on the host.
#
# Each device intrinsic becomes a call into Julia, and each thread a coroutine that runs until it
# must wait for others. So a thread sees another's writes only if a barrier orders them, or by the
# luck of an order that changes at each turn. Shared memory starts as NaNs.

struct Trap <: Exception end

mutable struct Thread
    # These count from zero.
    const index::Int
    const block::Int
    const row_length::Int
    const warp_size::Int
    task::Task
    # What it waits in: an intrinsic and its arguments.
    waiting::Union{Nothing, Tuple{String, Vector{UInt64}}}
    reply::UInt64
    finished::Bool
    error::Any
end

const RUNNING = Ref{Thread}()
const GRID = Ref{@NamedTuple{threads::Int, rows::Int, blocks::Int, shared_bytes::Int}}()
const SCHEDULER = Ref{Task}()
const INTRINSICS = Tuple{String, Vector{String}}[]

lane(thread::Thread) = thread.index % thread.warp_size
is_barrier(name::String) = occursin("barrier", name)
is_collective(name::String) = occursin(r"barrier|shfl|shuffle|bpermute|ballot|activemask", name)

as_float(bits::UInt64, type::String) = type == "float" ?
    reinterpret(Float32, bits % UInt32) :
    reinterpret(Float64, bits)
as_bits(x::Union{Float32, Float64}) = UInt64(reinterpret(Base.uinttype(typeof(x)), x))

const LIBRARY = Dict(
    "pow" => ^,
    "atan2" => atan,
    "rsqrt" => inv ∘ sqrt,
    "rcp" => inv,
    "fdivide" => /,
    "ex2" => exp2,
    "fmod" => rem,
    "fabs" => abs,
    "isin" => isinf,
    "isinfd" => isinf,
    "isnand" => isnan,
    "finite" => isfinite,
    "isfinited" => isfinite,
)

function call_library(name::String, args::Vector{UInt64}, types::Vector{String})::UInt64
    stem = only(match(r"^(?:__nv_|__ocml_|air\.|llvm\.nvvm\.)(?:fast_)?([a-z0-9]+?)(?:f|_f\d+|\..*)?$", name))
    result = get(() -> getfield(Base, Symbol(stem)), LIBRARY, stem)(map(as_float, args, types)...)
    return result isa Bool ? result : as_bits(result)
end

function air_atomic(name::String, address::UInt64, value::UInt64)::UInt64
    old = UInt64(unsafe_load(Ptr{UInt32}(address)))
    new = occursin("xchg", name) ? value : as_bits(as_float(old, "float") + as_float(value, "float"))
    unsafe_store!(Ptr{UInt32}(address), new)
    return old
end

function intrinsic(number::Int, pointer::Ptr{UInt64})::UInt64
    (name, types), thread = INTRINSICS[number], RUNNING[]
    args = UInt64[unsafe_load(pointer, i) for i in eachindex(types)]
    if is_collective(name)
        thread.waiting = (name, args)
        yieldto(SCHEDULER[])
        return thread.reply
    end
    name in ("llvm.trap", "llvm.nvvm.exit") && throw(Trap())
    name in ("llvm.nvvm.vprintf", "llvm.nvvm.membar.gl", "llvm.nvvm.membar.sys") && return 0
    name == "llvm.nvvm.dynamic_smem_size" && return GRID[].shared_bytes
    endswith(name, ".warpsize") && return thread.warp_size
    endswith(name, ".ntid.x") && return GRID[].threads
    endswith(name, ".ntid.y") && return GRID[].rows
    endswith(name, ".nctaid.x") && return GRID[].blocks
    endswith(name, r"\.(ntid\.z|nctaid\.[yz])") && return 1
    endswith(name, r"\.(tid\.z|ctaid\.[yz])") && return 0
    name == "julia.gpu.state_getter" && return STATE
    endswith(name, ".tid.y") && return thread.index ÷ thread.row_length
    occursin(r"\.tid\.x|workitem|index_in_threadgroup", name) && return thread.index % thread.row_length
    occursin(r"ctaid|workgroup\.id|threadgroup_position", name) && return thread.block
    occursin(r"laneid|index_in_simdgroup", name) && return lane(thread)
    endswith(name, "mbcnt.lo") && return min(lane(thread), 32) + args[2]
    endswith(name, "mbcnt.hi") && return max(lane(thread) - 32, 0) + args[2]
    startswith(name, "llvm.nvvm.ldg.global.f.f64") && return unsafe_load(Ptr{UInt64}(args[1]))
    startswith(name, "air.atomic.") && return air_atomic(name, args[1], args[2])
    return call_library(name, args, types)
end

"What a thread gets from an intrinsic in which these threads of its warp wait."
function exchange(thread::Thread, warp::Vector{Thread})::UInt64
    (name, args), own = thread.waiting, lane(thread)
    is_barrier(name) && return 0
    endswith(name, "activemask") && return sum(other -> UInt64(1) << lane(other), warp)
    if occursin("ballot", name)
        return sum(other -> last(other.waiting[2]) << lane(other), warp)
    end
    value, by = startswith(name, "air") ? (1, 2) : occursin("bpermute", name) ? (2, 1) : (2, 3)
    source = if occursin("down", name)
        own + args[by] < thread.warp_size ? own + args[by] : own
    elseif occursin(r"bfly|xor", name)
        own ⊻ args[by]
    else
        (occursin("bpermute", name) ? args[by] >> 2 : args[by]) % thread.warp_size
    end
    position = findfirst(other -> lane(other) == source, warp)
    return position === nothing ? typemax(UInt64) : warp[position].waiting[2][value]
end

"The threads that go on together with a waiting one."
function companions(thread::Thread, live::Vector{Thread})::Vector{Thread}
    name, args = thread.waiting
    is_barrier(name) && return live
    warp = filter(other -> other.index - lane(other) == thread.index - lane(thread), live)
    # Whichever lanes are at this place count as active, in any iteration of a loop.
    endswith(name, "activemask") && return filter(other -> other.waiting == (name, args), warp)
    mask = startswith(name, "llvm.nvvm") ? args[1] : typemax(UInt64)
    return filter(other -> isodd(mask >> lane(other)), warp)
end

"Ends the waits that all their threads have reached."
function release!(live::Vector{Thread})
    for thread in live
        thread.waiting === nothing && continue
        group, name = companions(thread, live), thread.waiting[1]
        all(other -> other.waiting !== nothing && other.waiting[1] == name, group) || continue
        foreach(other -> other.reply = exchange(other, group), group)
        foreach(other -> other.waiting = nothing, group)
    end
    any(thread -> thread.waiting === nothing, live) || error("the threads wait in different places")
    return nothing
end

function run_thread(@nospecialize(body))
    thread = RUNNING[]
    try
        Base.invokelatest(body)
    catch error
        thread.error = error
    end
    thread.finished = true
    return yieldto(SCHEDULER[])
end

"Calls `body()` in each thread of a grid."
function emulate(@nospecialize(body), target; threads::Int = 1, rows::Int = 1, blocks::Int = 1, shared_bytes::Int = 0)
    SCHEDULER[], GRID[] = current_task(), (; threads, rows, blocks, shared_bytes)
    warp_size = target isa AMDGCN ? 64 : 32
    for block in 0:(blocks - 1)
        live = [
            Thread(index, block, threads, warp_size, Task(() -> run_thread(body)), nothing, 0, false, nothing)
            for index in 0:(threads * rows - 1)
        ]
        while true
            for thread in filter(thread -> thread.waiting === nothing, reverse!(live))
                RUNNING[] = thread
                yieldto(thread.task)
                thread.error === nothing || throw(thread.error)
            end
            isempty(filter!(thread -> !thread.finished, live)) && break
            release!(live)
        end
    end
    return nothing
end

"A device whose memory is the host's. It launches a function that each thread calls."
struct Emulator{Target}
    target::Target
    arrays::Vector{Vector}
end

Emulator(target) = Emulator(target, Vector[])

upload(device::Emulator, host::Vector) = DeviceVector(last(push!(device.arrays, copy(host))))
download(::Emulator, a::DeviceVector) = collect(a)
copy_within!(::Emulator, to::DeviceVector, from::DeviceVector) = copyto!(to, collect(from))
free_all!(device::Emulator) = empty!(device.arrays)

function launch(device::Emulator, body, (; threads, rows, blocks)::Case)::Float64
    return @elapsed emulate(body, device.target; threads, rows, blocks)
end

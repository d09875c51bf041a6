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
    const warp_size::Int
    task::Task
    # What it waits in: an intrinsic and its arguments.
    waiting::Union{Nothing, Tuple{String, Vector{UInt64}}}
    reply::UInt64
    finished::Bool
    error::Any
end

const RUNNING = Ref{Thread}()
const SCHEDULER = Ref{Task}()
const INTRINSICS = Tuple{String, Vector{String}}[]

lane(thread::Thread) = thread.index % thread.warp_size
is_barrier(name::String) = occursin("barrier", name)
is_collective(name::String) = occursin(r"barrier|shfl|shuffle|bpermute|ballot", name)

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
)

function call_library(name::String, args::Vector{UInt64}, types::Vector{String})::UInt64
    stem = only(match(
        r"^(?:__nv_|__ocml_|air\.|llvm\.nvvm\.)(?:fast_)?([a-z0-9]+?)(?:f|_f\d+|\..*)?$",
        name,
    ))
    return as_bits(get(() -> getfield(Base, Symbol(stem)), LIBRARY, stem)(map(
        as_float,
        args,
        types,
    )...))
end

function air_atomic(name::String, address::UInt64, value::UInt64)::UInt64
    old = UInt64(unsafe_load(Ptr{UInt32}(address)))
    new = occursin("xchg", name) ?
        value :
        as_bits(as_float(old, "float") + as_float(value, "float"))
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
    name == "llvm.trap" && throw(Trap())
    name == "julia.gpu.state_getter" && return STATE
    occursin(r"\.tid\.|workitem|index_in_threadgroup", name) && return thread.index
    occursin(r"ctaid|workgroup\.id|threadgroup_position", name) && return thread.block
    occursin(r"laneid|index_in_simdgroup", name) && return lane(thread)
    endswith(name, "mbcnt.lo") && return min(lane(thread), 32) + args[2]
    endswith(name, "mbcnt.hi") && return max(lane(thread) - 32, 0) + args[2]
    startswith(name, "llvm.nvvm.ldg.global.f.f64") &&
        return unsafe_load(Ptr{UInt64}(args[1]))
    startswith(name, "air.atomic.") && return air_atomic(name, args[1], args[2])
    return call_library(name, args, types)
end

"What a thread gets from an intrinsic in which all of its warp wait."
function exchange(thread::Thread, warp::Vector{Thread})::UInt64
    (name, args), own = thread.waiting, lane(thread)
    if occursin("ballot", name)
        return sum(other -> last(other.waiting[2]) << lane(other), warp)
    end
    value, by = startswith(name, "air") ?
        (1, 2) :
        occursin("bpermute", name) ? (2, 1) : (2, 3)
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

"Ends the waits that all their threads have reached."
function release!(live::Vector{Thread})
    groups = all(thread -> is_barrier(thread.waiting[1]), live) ?
        [live] :
        [
            filter(thread -> thread.index ÷ thread.warp_size == warp, live)
            for warp in unique(thread.index ÷ thread.warp_size for thread in live)
        ]
    filter!(group -> group === live || !is_barrier(group[1].waiting[1]), groups)
    (
        isempty(groups) ||
            !all(group -> allequal(thread -> thread.waiting[1], group), groups)
    ) &&
        error("the threads wait in different places")
    for group in groups
        foreach(
            thread -> thread.reply = group === live ? 0 : exchange(thread, group),
            group,
        )
        foreach(thread -> thread.waiting = nothing, group)
    end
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
function emulate(@nospecialize(body), target; threads::Int = 1, blocks::Int = 1)
    SCHEDULER[] = current_task()
    warp_size = target isa AMDGCN ? 64 : 32
    for block in 0:(blocks - 1)
        live = [
            Thread(
                index,
                block,
                warp_size,
                Task(() -> run_thread(body)),
                nothing,
                0,
                false,
                nothing,
            )
            for index in 0:(threads - 1)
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

"The definition of an intrinsic, which passes the bits of its arguments to `intrinsic`."
function trampoline(
    result::AbstractString,
    name::AbstractString,
    parameters::AbstractString,
)::String
    types = [
        String(found.match)
        for found in eachmatch(r"(?<=^|, )\w+( addrspace\(\d+\))?", parameters)
    ]
    push!(INTRINSICS, (name, types))
    lines = ["%all = alloca [8 x i64]", "store [8 x i64] zeroinitializer, ptr %all"]
    for (i, type) in enumerate(types)
        push!(lines, "%at$i = getelementptr i64, ptr %all, i64 $(i - 1)")
        type == "i1" && push!(lines, "%byte$i = zext i1 %arg$i to i8")
        push!(
            lines,
            type == "i1" ? "store i8 %byte$i, ptr %at$i" : "store $type %arg$i, ptr %at$i",
        )
    end
    callback = UInt(@cfunction(intrinsic, UInt64, (Int, Ptr{UInt64})))
    push!(
        lines,
        "%bits = call i64 inttoptr (i64 $callback to ptr)(i64 $(length(INTRINSICS)), ptr %all)",
        "store i64 %bits, ptr %all",
    )
    push!(
        lines,
        result == "void" ?
            "ret void" :
            "%result = load $result, ptr %all\nret $result %result",
    )
    list = join(("$type %arg$i" for (i, type) in enumerate(types)), ", ")
    return "define internal $result @emulated.$name($list) noinline {\n$(join(lines, "\n"))\n}"
end

const DEVICE_NAME = raw"((?:llvm\.(?:nvvm|amdgcn|trap)|__nv_|__ocml_|air\.|julia\.air\.|julia\.gpu\.)[\w.]*)"

"Turns a module for a device into one for `Base.llvmcall`."
function for_host(ir::String)::String
    declaration = Regex(
        "^declare (?:[a-z]+ )*?(void|float|double|i\\d+|\\[1 x i64\\]) @$DEVICE_NAME\\((.*?)\\)(?: [a-z_]+)*(?: #\\d+)?\$",
        "m",
    )
    ir = replace(ir, declaration => text -> trampoline(match(declaration, text)...))
    poison(text) = let size = match(r"\[(\d+)", text)[1]
        "addrspace(3) global [$size x i8] c\"$("\\FF"^parse(Int, size))\""
    end
    return replace(
        ir,
        Regex("@$DEVICE_NAME\\(") => s"@emulated.\1(",
        r"addrspace\(3\) global \[\d+ x i8\] undef" => poison,
        r"^(target |!nvvm\.annotations|!julia\.kernel|!llvm\.module\.flags).*$"m => "",
        "ptx_kernel " => "",
    )
end

"A function that calls `entry` of a module for a device, with arguments of these types."
function host_function(ir::String, entry::String, R::Type, types::Vector)
    names = [Symbol(:argument, i) for i in eachindex(types)]
    code = (for_host(ir), entry)
    return Core.eval(
        @__MODULE__,
        :(($(names...),) -> Base.llvmcall($code, $R, $(Tuple{types...}), $(names...))),
    )
end

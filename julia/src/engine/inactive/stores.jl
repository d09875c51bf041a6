# Logs the stores of an inactive function to tracked objects. Comparing with a copy would miss a store of the value that
# is already there, which must still clear the derivative. `frontend/stores.jl` compiles the function to report them.

"The memory of a tracked object, with a flag for each granule of it that was stored to."
mutable struct Extent
    const start::UInt
    const stop::UInt
    # Empty until the first store.
    const stored::Vector{Bool}
    @atomic has_stores::Bool
end

"Stores are logged in units of this many bytes, the size of the smallest float."
const GRANULE = 2

"Results for signatures, each with the world age that it is for."
const WorldTable = IdDict{DataType, Pair{UInt, Any}}

task_table(key::Function) = get!(WorldTable, own_storage(), key)::WorldTable

function cached_for_world(compute::F, known::WorldTable, signature::DataType) where {F}
    entry, world = get(known, signature, nothing), Compat.tls_world_age()
    entry !== nothing && entry.first == world && return entry.second
    return (known[signature] = Pair{UInt, Any}(world, compute(signature))).second
end

mutable struct StoreLog <: StoreObserver
    # In the order of their addresses.
    const extents::Vector{Extent}
    # The reporting versions of callees. The tasks that the function starts share these.
    const closures::WorldTable
    const lock::ReentrantLock
end

function StoreLog(objects)
    extents = Extent[]
    for object in objects
        object isa Array && continue
        start = UInt(address(object))
        bytes = object isa GenericMemory ? element_bytes(object) : (start:(start + Core.sizeof(object) - 1))
        isempty(bytes) || push!(extents, Extent(first(bytes), last(bytes), Bool[], false))
    end
    return StoreLog(sort!(extents; by = extent -> extent.start), task_table(reporting_closure), ReentrantLock())
end

"The extent that holds the byte at `start`, or `nothing`."
@inline function extent_at(log::StoreLog, start::UInt)::Union{Nothing, Extent}
    (; extents) = log
    i = searchsortedlast(extents, start; by = item -> item isa Extent ? item.start : item)
    return i > 0 && start <= extents[i].stop ? extents[i] : nothing
end

function granules(extent::Extent, start::UInt, count::UInt)
    stop = min(start + count - 1, extent.stop)
    return Int((start - extent.start) ÷ GRANULE + 1):Int((stop - extent.start) ÷ GRANULE + 1)
end

@noinline function note_bytes!(log::StoreLog, start::UInt, count::UInt)
    extent = count == 0 ? nothing : extent_at(log, start)
    extent === nothing && return nothing
    (; stored) = extent
    if !(@atomic :acquire extent.has_stores)
        @lock log.lock if isempty(stored)
            fill!(resize!(stored, Int((extent.stop - extent.start) ÷ GRANULE + 1)), false)
            @atomic :release extent.has_stores = true
        end
    end
    fill!(view(stored, granules(extent, start, count)), true)
    return nothing
end

"The address and the size of a field, or of an element of a `Memory`."
function slot_bytes(@nospecialize(object), i::Int)::Tuple{UInt, UInt}
    field = Compat.DataTypeFieldDesc(typeof(object))[i]
    return UInt(address(object)) + field.offset, field.size
end

function slot_bytes(memory::GenericMemory, i::Int)::Tuple{UInt, UInt}
    return UInt(memory.ptr) + (i - 1) * Base.elsize(memory), Base.elsize(memory)
end

function note_store!(log::StoreLog, @nospecialize(holder), @nospecialize(field))
    holder isa GenericMemoryRef && return note_bytes!(log, slot_bytes(holder.mem, Core.memoryrefoffset(holder))...)
    (ismutable(holder) && !(holder isa Module)) || return nothing
    i = field isa Symbol ? Base.fieldindex(typeof(holder), field, false) : field
    return i isa Int && i in 1:nfields(holder) ? note_bytes!(log, slot_bytes(holder, i)...) : nothing
end

"Whether the log has seen a store to field or element `i` of `object`."
was_stored(::Nothing, @nospecialize(object), ::Int) = false

function was_stored(log::StoreLog, object, i::Int)
    start, count = slot_bytes(object, i)
    extent = extent_at(log, start)
    (extent === nothing || isempty(extent.stored) || count == 0) && return false
    return any(k -> extent.stored[k], granules(extent, start, count))
end

"Whether the log has seen a store to any element."
function was_stored(log::Union{Nothing, StoreLog}, memory::GenericMemory)
    extent = log === nothing || isempty(memory) ? nothing : extent_at(log, UInt(memory.ptr))
    return extent !== nothing && !isempty(extent.stored)
end

"Calls `f(args...)` through a version that reports its stores."
Base.@nospecializeinfer function (log::StoreLog)(@nospecialize(f), @nospecialize(args...))
    isempty(log.extents) && return f(args...)
    compile(signature::DataType) = reporting_closure(StoreLog, signature)
    closure = @lock log.lock cached_for_world(compile, log.closures, Compat.typesof(f, args...))
    return closure === nothing ? f(args...) : closure(log, f, args)
end

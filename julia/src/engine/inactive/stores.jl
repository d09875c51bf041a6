# Logs the stores of an inactive function to tracked objects. Comparing with a copy would miss a store of the value that
# is already there, which must still clear the derivative. `frontend/stores.jl` compiles the function to report them.

"What is known of some memory. It is `EXPOSED` if code that reports no stores may have written it (`unseen_stores.jl`)."
@enum Touch::UInt8 UNTOUCHED EXPOSED STORED

"The memory of a tracked object, with a `Touch` for each granule of it."
mutable struct Extent
    const start::UInt
    const stop::UInt
    # Empty until the first is touched.
    const touches::Vector{Touch}
    @atomic is_touched::Bool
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
    # The objects that unknown code may write, or `nothing` for all that it is given.
    const outputs::Union{Nothing, Vector{Any}}
    # Whether the function has signalled to another task since it last waited for one.
    @atomic has_signalled::Bool
end

"The addresses of the elements of a `Memory`, or of the fields of another mutable object."
function extent_bytes(@nospecialize(object))::UnitRange{UInt}
    start = UInt(address(object))
    return object isa GenericMemory ? element_bytes(object) : (start:(start + Core.sizeof(object) - 1))
end

function StoreLog(objects, outputs::Union{Nothing, Vector{Any}})
    extents = Extent[]
    for object in objects
        object isa Array && continue
        bytes = extent_bytes(object)
        isempty(bytes) || push!(extents, Extent(first(bytes), last(bytes), Touch[], false))
    end
    return StoreLog(
        sort!(extents; by = extent -> extent.start),
        task_table(reporting_closure),
        ReentrantLock(),
        outputs,
        false,
    )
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

@inline function touch!(log::StoreLog, start::UInt, count::UInt, touch::Touch)
    extent = count == 0 ? nothing : extent_at(log, start)
    extent === nothing && return nothing
    (; touches) = extent
    if !(@atomic :acquire extent.is_touched)
        @lock log.lock if isempty(touches)
            fill!(resize!(touches, Int((extent.stop - extent.start) ÷ GRANULE + 1)), UNTOUCHED)
            @atomic :release extent.is_touched = true
        end
    end
    for k in granules(extent, start, count)
        touches[k] = max(touches[k], touch)
    end
    return nothing
end

@noinline note_bytes!(log::StoreLog, start::UInt, count::UInt) = touch!(log, start, count, STORED)

function note_elements!(log::StoreLog, x::StridedArray, touch::Touch)
    size = UInt(Base.elsize(x))
    GC.@preserve x begin
        x isa DenseArray && return touch!(log, UInt(pointer(x)), size * length(x), touch)
        foreach(i -> touch!(log, UInt(pointer(x, i)), size, touch), 1:length(x))
    end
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

function note_slots!(log::StoreLog, object, slots::Vector{Int}, touches::Vector{Touch})
    return foreach((i, touch) -> touch!(log, slot_bytes(object, i)..., touch), slots, touches)
end

"What the log knows of field or element `i` of `object`."
touch_at(::Nothing, @nospecialize(object), ::Int) = UNTOUCHED

function touch_at(log::StoreLog, object, i::Int)::Touch
    start, count = slot_bytes(object, i)
    extent = extent_at(log, start)
    (extent === nothing || isempty(extent.touches) || count == 0) && return UNTOUCHED
    return maximum(k -> extent.touches[k], granules(extent, start, count))
end

touches_at(log::StoreLog, object, slots::Vector{Int}) = Touch[touch_at(log, object, i) for i in slots]

was_stored(log::Union{Nothing, StoreLog}, object, i::Int) = touch_at(log, object, i) === STORED

"The touches of the granules of `object`. Empty if none has been touched."
function touches_of(log::Union{Nothing, StoreLog}, @nospecialize(object))::Vector{Touch}
    bytes = extent_bytes(object)
    extent = log === nothing || isempty(bytes) ? nothing : extent_at(log, first(bytes))
    return extent === nothing ? Touch[] : extent.touches
end

is_touched(log::Union{Nothing, StoreLog}, @nospecialize(object)) = !isempty(touches_of(log, object))

"Calls `f(args...)` through a version that reports its stores."
Base.@nospecializeinfer function (log::StoreLog)(@nospecialize(f), @nospecialize(args...))
    isempty(log.extents) && return f(args...)
    compile(signature::DataType) = reporting_closure(StoreLog, signature)
    closure = @lock log.lock cached_for_world(compile, log.closures, Compat.typesof(f, args...))
    return closure === nothing ? f(args...) : closure(log, f, args)
end

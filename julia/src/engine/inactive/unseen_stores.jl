# Stores that an inactive function makes by code which cannot report them, such as C or an older task.
#
# A float that has changed was stored to. One that has not may have been too, and would then have to lose its derivative.
# It is *exposed* if C (`frontend/c_stores.jl`) or such a task (`frontend/requests.jl`) may have written it, or if another
# element of its array has changed without a report. Its derivative is then unknown, as in `unknown_derivatives.jl`, unless
# that is zero anyway.

const UNSEEN_STORE = Refusal(
    "C code or another task works on an array for an inactive function, and may or may not have overwritten an active float that is unchanged.",
    "If the function only reads, add `EnzymeRules.mutates(::typeof(f), args...) = Val(())`. If it overwrites all of `y`, write `y .= ignore_derivatives.(y)` after the call. Otherwise give it a copy, and assign the elements that it sets.",
)

function note_output!(log::StoreLog, @nospecialize(x))
    x isa Base.RefValue{<:FloatNumber} && return touch!(log, slot_bytes(x, 1)..., EXPOSED)
    return x isa StridedArray{<:FloatNumber} && !isbits(x) ? note_elements!(log, x, EXPOSED) : nothing
end

"The objects that the user says a call may write, or `nothing` if there is no method of `EnzymeRules.mutates`."
function declared_objects(call::Vector{Any})::Union{Nothing, Vector{Any}}
    positions = cached_for_world(declared_outputs, task_table(declared_outputs), Compat.typesof(call...))
    return positions === nothing ? nothing : parts_with_floats(call[positions::Vector{Int}])
end

parts_with_floats(values::Vector{Any}) = filter!(ismutable, float_parts(nothing, values; keeps_views = false).found)

expose!(log::StoreLog, extent::Extent) = touch!(log, extent.start, extent.stop - extent.start + 1, EXPOSED)

function expose!(log::StoreLog, objects::Vector{Any})
    for bytes in Iterators.map(extent_bytes, objects)
        touch!(log, first(bytes), UInt(length(bytes)), EXPOSED)
    end
    return nothing
end

Base.@nospecializeinfer function note_handed!(log::StoreLog, @nospecialize(x))
    log.outputs === nothing || return expose!(log, log.outputs)
    x isa Ptr || return expose!(log, parts_with_floats(Any[x]))
    extent = extent_at(log, UInt(x))
    return extent === nothing ? nothing : expose!(log, extent)
end

note_signal!(log::StoreLog) = (@atomic log.has_signalled = true; nothing)

function note_wait!(log::StoreLog)
    (@atomicswap log.has_signalled = false) || return nothing
    return log.outputs === nothing ? foreach(extent -> expose!(log, extent), log.extents) : expose!(log, log.outputs)
end

function has_unreported_change(log::StoreLog, before::GenericMemory, now::GenericMemory, changed::Vector{Int})
    return any(i -> !is_same(before, i, now, i) && touch_at(log, now, i) === UNTOUCHED, changed)
end

function find_exposures(tracked::TrackedObjects, log::StoreLog, elements::Vector{ElementChange})::Vector{Exposure}
    for (; target, overwritten) in elements
        before = haskey(tracked, target) && isbitstype(eltype(target)) ? tracked[target].before : nothing
        (before === nothing || length(overwritten) == length(target)) && continue
        bytes = extent_bytes(target)
        has_unreported_change(log, before, target, overwritten) &&
            touch!(log, first(bytes), UInt(length(bytes)), EXPOSED)
    end
    return Exposure[Exposure(x, touches_of(log, x)) for x in keys(tracked) if EXPOSED in touches_of(log, x)]
end

"The fields or elements of `object` that are exposed."
function exposed_slots(log::Union{Nothing, StoreLog}, object)::Vector{Int}
    EXPOSED in touches_of(log, object) || return Int[]
    return filter(i -> touch_at(log, object, i) === EXPOSED, 1:(object isa GenericMemory ? length : nfields)(object))
end

"Marks the exposed floats of a shadow that are not zero. For adjoints it is a pullback."
struct MarkExposed
    site::BoxedSite
    shadow::Any
    touches::Vector{Touch}
end

function ((; site, shadow, touches)::MarkExposed)(tape::Tape)
    start, mark = first(extent_bytes(shadow)), Ref(0)
    return each_float_address(shadow) do float
        magnitude_bits(float) != 0 && get(touches, (UInt(float) - start) ÷ GRANULE + 1, STORED) === EXPOSED || return
        mark[] == 0 && (mark[] = mark_for(site, tape, UNSEEN_STORE))
        return store_mark!(float, mark[])
    end
end

"Comes before the changes are repeated on the `shadows`, which clears the marks of the floats that have changed."
function mark_exposed!(site::BoxedSite, tape::Tape, shadows::Vector{Any}, touches::Vector{Touch})
    for (lane, shadow) in enumerate(shadows)
        marking = MarkExposed(site, shadow, touches)
        holds_adjoints(levels_of(site), lane) ? push!(tape.pullbacks, marking) : marking(tape)
    end
    return nothing
end

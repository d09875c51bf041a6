# Notices that `Watched` memory has changed, straight after the store. Comparing at the end of the call would miss a value
# that has been put back by then. The front end inserts the calls of `check_shared` (`frontend/shared_stores.jl`).

"A watched part with its copy, and the addresses between which its own floats lie."
mutable struct CheckedPart
    const part::Any
    const before::Any
    const bytes::UnitRange{UInt}
    has_changed::Bool
end

function CheckedPart((part, before)::Pair{Any, Any})
    holder = part isa SubArray ? parent(part) : part
    start = holder isa DenseArray ? UInt(pointer(holder)) : UInt(address(holder))
    part isa Elements &&
        !(holder isa DenseArray) &&
        return CheckedPart(part, before, UInt(0):(typemax(UInt) >> 1), false)
    count = holder isa DenseArray ? length(holder) * Base.elsize(holder) : Core.sizeof(holder)
    return CheckedPart(part, before, start:(start + count - 1), false)
end

"The parts of all the calls that are running, since their tasks may store too. The list is replaced, and never changed."
mutable struct CheckedParts
    @atomic all::Vector{CheckedPart}
end

const CHECKED_PARTS = CheckedParts(CheckedPart[])

"Whether a part is as it was, given that only these `bytes` may have been stored to."
function is_unchanged_in(part, before, bytes::UnitRange{UInt})::Bool
    is_contiguous = part isa Union{DenseArray, Compat.FastContiguousSubArray{<:Any, <:Any, <:Array}}
    is_contiguous && isbitstype(eltype(part)) && size(part) == size(before) || return is_unchanged(part, before)
    GC.@preserve part before begin
        start = UInt(pointer(part))
        both = intersect(bytes, start:(start + length(part) * Base.elsize(part) - 1))
        isempty(both) && return true
        copied = UInt(pointer(before)) + (first(both) - start)
        return ccall(:memcmp, Cint, (UInt, UInt, Csize_t), first(both), copied, length(both)) == 0
    end
end

function check_bytes(bytes::UnitRange{UInt})
    for checked in @atomic :acquire CHECKED_PARTS.all
        (checked.has_changed || isdisjoint(checked.bytes, bytes)) && continue
        is_unchanged_in(checked.part, checked.before, bytes)::Bool || (checked.has_changed = true)
    end
    return nothing
end

"Comes after a store to this element, address or object. Without one, any memory may have been written."
@noinline check_shared() = check_bytes(UInt(0):(typemax(UInt) >> 1))

@noinline function check_shared(element::GenericMemoryRef)
    start = UInt(pointer(element.mem, Core.memoryrefoffset(element)))
    return check_bytes(start:(start + Base.elsize(element.mem) - 1))
end

@noinline function check_shared(first::Ptr{T}, index::Int) where {T}
    start = UInt(first) + (index - 1) * Base.elsize(Vector{T})
    return check_bytes(start:(start + sizeof(T) - 1))
end

# A store to an `Array` itself resizes it.
@noinline function check_shared(array::Array)
    for checked in @atomic :acquire CHECKED_PARTS.all
        checked.part === array && size(array) != size(checked.before) && (checked.has_changed = true)
    end
    return nothing
end

@noinline check_shared(object) = ismutable(object) ? check_bytes(UInt(address(object)):UInt(address(object))) : nothing

"Runs `body()`, whose code calls `check_shared`, and throws if one of the watched `parts` has changed at any time."
Base.@nospecializeinfer function with_store_checks(@nospecialize(body), parts::Vector{Pair{Any, Any}})
    own = CheckedPart[CheckedPart(saved) for saved in parts]
    @atomic CHECKED_PARTS.all vcat own
    result = try
        body()
    finally
        @atomic CHECKED_PARTS.all setdiff own
    end
    foreach(checked -> checked.has_changed && refuse_overlap(checked.part), own)
    return result
end

# Deferred shadows: the temporary shadow of an array of objects starts without the shadows of its elements.
#
# In an open-world derivative every constant that the code can reach has a shadow. For a data set of many objects, that
# would cost as much as the whole set on each call. So the shadow of such an array is all zero bytes. A null pointer in
# it, where the array has an object, is *pending*: it stands for the temporary shadow of that object. Generated code
# tests for that after each load of an element (`derive/linearize/pending.rs` in the core).
#
# Rules, primitives and the user know nothing of this. Before any of them gets a shadow that may lead to a pending
# element, `complete_shadows!` fills in all of them, and the call defers no more.

"Where the elements of a `Memory` have pointers to objects, and bytes that are neither those nor floats."
struct ElementParts
    pointers::Vector{Int}
    plain::Vector{UnitRange{Int}}
end

"Adds the parts of a `T` at `offset`. Returns false for a raw pointer or a union, which zeros cannot stand for."
function add_parts!(parts::ElementParts, @nospecialize(T), offset::Int)::Bool
    (T isa DataType && !(T <: Union{Ptr, Core.LLVMPtr, GenericMemoryRef})) || return false
    isprimitivetype(T) && !(T <: Float) && push!(parts.plain, offset:(offset + Core.sizeof(T) - 1))
    for i in 1:fieldcount(T)
        start = offset + Int(fieldoffset(T, i))
        is_pointer_field(T, i) ?
            push!(parts.pointers, start) :
            add_parts!(parts, fieldtype(T, i), start) || return false
    end
    return true
end

"The parts of the elements of a `Memory` of type `T`, or `nothing` if its shadow is never deferred."
function deferrable_parts(@nospecialize(T))::Union{Nothing, ElementParts}
    T <: Memory || return nothing
    Base.allocatedinline(eltype(T)) || return ElementParts([0], [])
    has_mutable_floats(eltype(T)) || return nothing
    parts = ElementParts([], [])
    return add_parts!(parts, eltype(T), 0) ? parts : nothing
end

Base.@nospecializeinfer @noinline uncached_parts(@nospecialize(x)) = deferrable_parts(typeof(x))

const DEFERRABLE_PARTS = TypeCache{Union{Nothing, ElementParts}}()

Base.@nospecializeinfer function parts_of(@nospecialize(memory))
    return cached_answer(uncached_parts, DEFERRABLE_PARTS, memory)
end

"A short array is not worth deferring, unless the call has already made many shadows, as it would for a tree."
const SHORTEST_DEFERRED, MANY_SHADOWS = 17, 256

"The deferred shadow of the `Memory` `x`, or `nothing` if it is to get a whole one. The lock must be held."
Base.@nospecializeinfer function deferred_shadow(tape::Tape, @nospecialize(x), lane::Int)
    (; deferred), count = tape.shared, Compat.memory_length(x)
    deferred.is_allowed && count > 0 && parts_of(x) !== nothing || return nothing
    count >= SHORTEST_DEFERRED || length(shadow_table(tape.shared, lane)) > MANY_SHADOWS || return nothing
    shadow = zeroed_memory(tape, x)
    push!(deferred.memories, DeferredMemory(x, shadow, lane))
    deferred.is_used = true
    return shadow
end

"Generated code calls this for a pending element `x`. Where there can be none, the shadow has lost its structure."
function ((; lane)::ShadowLookup)(tape::Tape, @nospecialize(x), failure::EnzymeRSError)
    tape.shared.deferred.is_used || throw(failure)
    meet_element(tape, x)
    return temporary_shadow(tape, x, lane)
end

"Fills in all pending elements, and stops deferring."
function complete_shadows!(tape::Tape)
    (; deferred, lock) = tape.shared
    deferred.is_allowed &&
        @lock lock begin
            tape.shared.search.is_running && search_lists!(tape)
            # Other tasks must find the flag set for as long as anything is pending, and then wait for the lock.
            while !isempty(deferred.memories)
                complete_memory!(tape, pop!(deferred.memories))
            end
            deferred.is_allowed = false
        end
    return nothing
end

function complete_memory!(tape::Tape, (; memory, shadow, lane)::DeferredMemory)
    (; pointers, plain), stride = parts_of(memory)::ElementParts, Compat.datatype_layoutsize(typeof(memory))
    GC.@preserve memory shadow for i in 0:(Compat.memory_length(memory) - 1)
        from, to = (Compat.elements_address(x, false) + i * stride for x in (memory, shadow))
        for bytes in plain
            unsafe_copyto!(to + first(bytes), from + first(bytes), length(bytes))
        end
        for offset in pointers
            element, slot = unsafe_load(Ptr{Ptr{Cvoid}}(from + offset)), Ptr{Ptr{Cvoid}}(to + offset)
            element != C_NULL && unsafe_load(slot) == C_NULL || continue
            Compat.store_if_null!(shadow, slot, temporary_shadow(tape, unsafe_pointer_to_objref(element), lane))
        end
    end
    return nothing
end

Base.@assume_effects :foldable any_may_reach_deferred(@nospecialize(Types)) = any(may_reach_lists, Types.parameters)

Base.@nospecializeinfer @noinline type_may_reach_deferred(@nospecialize(x)) = may_reach_lists(typeof(x))

const MAY_REACH_DEFERRED = TypeCache{Bool}()

"Comes before code that may look into the shadows of `values` by itself."
function complete_shadows!(tape::Tape, values::Union{BoxList, Core.SimpleVector})
    tape.shared.deferred.is_used && tape.shared.deferred.is_allowed || return nothing
    for i in eachindex(values)
        cached_answer(type_may_reach_deferred, MAY_REACH_DEFERRED, values[i]) && return complete_shadows!(tape)
    end
    return nothing
end

"Comes before the user gets the shadows of `values`. Completes nothing unless they do lead to a deferred shadow."
function complete_for_user!(tape::Tape, values::Core.SimpleVector)
    reached = IdSet{Any}()
    mutable_objects(holds_floats, collect(Any, values), reached)
    any(entry -> entry.memory in reached, tape.shared.deferred.memories) && complete_shadows!(tape)
    return nothing
end

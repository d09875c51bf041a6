# Constants that other threads change under a lock, such as a cache that grows on demand.
#
# A constant gets its temporary shadow when the call first sees it, which may be long before the call takes the lock. So
# after taking any lock, the call updates the structure of those shadows to match their constants. Whatever another
# thread has stored is a constant. A shadow that it displaces must have no derivative, which is tested.

const CHANGED_CONSTANT = Refusal(
    "Another thread has changed the structure of a constant that holds active floats.",
    "Keep active data in objects that only this call uses.",
)

"Updates the temporary shadows of one lane, and collects in `displaced` the parts that it replaces."
struct Refresh <: Visitor
    table::IdDict{Any, Any}
    displaced::Vector{Any}
end

scope(::Refresh) = Scope(; everything = true, storage = true, rewrites = true, lenient = true)

Base.@nospecializeinfer function substitute(refresh::Refresh, @nospecialize(x), @nospecialize(dx))
    push!(refresh.displaced, dx)
    return zero_shadow(x, refresh.table)
end

storage_layout(@nospecialize(x)) = nothing
storage_layout(memory::GenericMemory) = length(memory)
storage_layout(array::Array) = (size(array), Core.memoryrefoffset(array.ref), length(array.ref.mem))

Base.@nospecializeinfer function reach(
    refresh::Refresh,
    state::Walk,
    @nospecialize(x),
    @nospecialize(dx),
    shape::Outline,
)
    x === dx && ismutable(x) && return dx
    # An object that is not in the table is either new, or was stored by this call along with its shadow.
    known = ismutable(x) ? get(refresh.table, x, nothing) : nothing
    is_paired = known === nothing ? storage_layout(x) == storage_layout(dx) : known === dx
    is_paired || return substitute(refresh, x, dx)
    shape.holds_floats && !(x isa Channel) || return dx
    return @invoke reach(refresh::Visitor, state::Walk, x::Any, dx::Any, shape::Outline)
end

function visit(refresh::Refresh, x::T, dx::T) where {T <: Array}
    storage_layout(x) == storage_layout(dx) && return true
    push!(refresh.displaced, shallow_copy(dx))
    setfield!(dx, :size, size(x))
    ref = x.ref
    setfield!(dx, :ref, same_offset(ref, zero_shadow(ref.mem, refresh.table)))
    return true
end

"Called after taking a lock. Does nothing if the call has tasks of its own, whose changes would look like foreign ones."
function refresh_constants!(site::BoxedSite, tape::Tape)
    (; shared) = tape
    (is_recording(tape) || !isempty(shared.tasks)) && return nothing
    complete_shadows!(tape)
    constants, displaced = shadowed_constants(shared), Any[]
    @lock shared.lock for lane in 1:(site.width)
        refresh, seen = Refresh(shadow_table(shared, lane), Any[]), IdSet{Any}()
        for object in constants
            haskey(refresh.table, object) && walk_object(refresh, object, refresh.table[object]; seen)
        end
        push!(displaced, refresh.displaced)
    end
    all(isempty, displaced) || require_constant_shadows(site, tape, CHANGED_CONSTANT, displaced)
    return nothing
end

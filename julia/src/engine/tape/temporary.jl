# Temporary shadows: the shadows that constants have for the length of one call.
#
# A constant needs one if active data may be stored in it, or if the code that reads it also reads active data. Unless
# the caller could get hold of them, the tape keeps these shadows as *spares*. Its next call clears and reuses them in
# the same order, so a repeated call allocates nothing.

"The temporary shadow of a constant. An object has the same one throughout the call, however it is reached."
Base.@nospecializeinfer function temporary_shadow(tape::Tape, @nospecialize(x), lane::Int)
    value_holds_floats(x) || return x
    x isa Detached && return zero_shadow(x, IdDict{Any, Any}())
    shape = outline(x)
    if !ismutable(x) && isempty(tape.exception) && is_plain_bytes(shape)
        box = shallow_copy(x)
        clear_inline!(box, shape)
        return box
    end
    # Nothing else can be using the tables of a call that has made no tasks.
    if ismutable(x) && isempty(tape.exception) && !tape.in_task && isempty(tape.shared.tasks)
        known = get(shadow_table(tape.shared, lane), x, nothing)
        known === nothing || return known
    end
    @lock tape.shared.lock begin
        thrown = isempty(tape.exception) ? nothing : thrown_shadow(tape, x, lane)
        thrown === nothing || return thrown
        table = shadow_table(tape.shared, lane)
        return rewrite(x, table; copies = true, zeroes = true, shortcut = MemoryShortcut(tape, lane))
    end
end

is_plain_bytes(shape::Outline) = !any(slot -> slot.links, shape.slots)

"Called with a constant `Memory`, gives a shadow that is cheaper than a copy, or `nothing`."
mutable struct MemoryShortcut
    const tape::Tape
    const lane::Int
end

Base.@nospecializeinfer function ((; tape, lane)::MemoryShortcut)(@nospecialize(x))
    outline(x).is_all_floats || return deferred_shadow(tape, x, lane)
    return tape.reuses_shadows && length(element_bytes(x)) >= SMALLEST_SPARE ? zeroed_memory(tape, x) : nothing
end

"`temporary_shadow` for a value of a known type. Where it can, it fills in spares and allocates nothing."
function constant_shadow(tape::Union{Nothing, Tape}, x::T, lane::Int)::T where {T}
    has_mutable_floats(T) || return zero_inline(x)
    # `x` may be an exception, which has the shadow that was thrown with it.
    tape.reuses_shadows && is_reusable(T) && isempty(tape.exception) && return reused_shadow(tape, x, lane)
    return temporary_shadow(tape, x, lane)
end

"The entry of the object table that generated code calls for a constant's temporary shadow in `lane`."
struct ShadowLookup
    lane::Int
end

function ((; lane)::ShadowLookup)(tape::Tape, @nospecialize(x))
    # `constant_shadow` is compiled for each type, which pays only if the type may have spares.
    may_reuse = tape.reuses_shadows && ismutable(x) && outline(x).is_tree
    return may_reuse ? constant_shadow(tape, x, lane) : temporary_shadow(tape, x, lane)
end

(lookup::ShadowLookup)(tape::Tape, x::Array) = constant_shadow(tape, x, lookup.lane)

"""
The `ShadowLookup` for an object whose address is in the code. Generated code reads it through a raw pointer, and so its
shadow too, which must therefore live until the call ends. The shadow table sees to that only for mutable objects.
"""
struct LiteralLookup
    # A `ShadowLookup`. Its call is dispatched, which would otherwise box it each time.
    plain::Any
end

function (lookup::LiteralLookup)(tape::Tape, @nospecialize(x))
    shadow = lookup.plain(tape, x)
    (ismutable(x) || !value_holds_floats(x)) && return shadow
    # Equal shadows share a box, so that a callee in a loop does not add one each time. Nothing reads the adjoints that
    # the reverse sweep adds to a literal's box, but they would change the key, so that has a copy.
    (; kept_boxes, lock), key = tape.shared, Core.svec(lookup, shallow_copy(shadow))
    @lock lock begin
        kept = get(kept_boxes, key, nothing)
        kept !== nothing && kept[1] === shadow && return kept[1]
        kept_boxes[key] = Core.svec(shadow, kept)
    end
    return shadow
end

"Whether a spare can be refilled to shadow any `T`: its floats are all in flat arrays and in settable fields."
Base.@assume_effects :foldable function is_reusable(@nospecialize(T))::Bool
    has_mutable_floats(T) || return T isa DataType
    (is_tree(T) && T isa DataType && !(T <: Detached)) || return false
    T <: Union{Array, Memory} && return is_flat(eltype(T))
    (isprimitivetype(T) || T <: GenericMemoryRef || may_be_partial(T)) && return false
    is_settable(i) = !ismutabletype(T) || !(isconst(T, i) || Base.isfieldatomic(T, i))
    return all(i -> is_settable(i) && is_reusable(fieldtype(T, i)), 1:fieldcount(T))
end

"The tape's next spare, if it is a `T` and `fits(spare)`. Otherwise `create()` makes a new one to take its place."
function spare(create::C, fits::F, tape::Tape, ::Type{T})::T where {C, F, T}
    spares, position = tape.spare_shadows, (tape.spares_used += 1)
    position > length(spares) && return last(push!(spares, create()))
    earlier = spares[position]
    return earlier isa T && fits(earlier) ? earlier : (spares[position] = create())
end

function reused_shadow(tape::Tape, x::T, lane::Int)::T where {T}
    has_mutable_floats(T) || return zero_inline(x)
    ismutabletype(T) || return with_shadow_fields(tape, x, nothing, lane)
    table = shadow_table(tape.shared, lane)
    known = get(table, x, nothing)
    return known === nothing ? (table[x] = refilled_shadow(tape, x, lane)) : known
end

"In bytes. A smaller `Memory` is as quick to allocate as to reuse."
const SMALLEST_SPARE = 1 << 11

"In bytes. A smaller `Memory` is quicker to clear than to give back to the system."
const SMALLEST_RELEASED = 1 << 18

"A `Memory` of the type and length of `x` whose bytes are all zero. It is a spare if the tape has those."
Base.@nospecializeinfer function zeroed_memory(tape::Tape, @nospecialize(x))
    spares, count = tape.spare_shadows, Compat.memory_length(x)
    position = tape.reuses_shadows ? (tape.spares_used += 1) : 0
    shadow = get(spares, position, nothing)
    is_new = !(typeof(shadow) === typeof(x) && Compat.memory_length(shadow) == count)
    if is_new
        shadow = Compat.new_memory(typeof(x), count)
        position > length(spares) ? push!(spares, shadow) : position > 0 && (spares[position] = shadow)
    end
    # A page fault costs about four times as much as clearing the page, so floats that are used densely keep their
    # pages. That cannot be told of a new allocation, which may be resident already.
    is_large = length(element_bytes(shadow)) >= SMALLEST_RELEASED
    is_sparse = is_large && (is_new || !outline(x).is_all_floats || resident_share(shadow) < 1 / 4)
    is_sparse && release_pages!(shadow) || clear_bytes!(shadow, element_bytes(shadow))
    return shadow
end

function refilled_shadow(tape::Tape, x::Memory, ::Int)
    eltype(x) <: FloatNumber && sizeof(x) >= SMALLEST_SPARE && return zeroed_memory(tape, x)::typeof(x)
    shadow = spare(() -> similar(x), earlier -> length(earlier) == length(x), tape, typeof(x))
    return map!(zero_inline, shadow, x)
end

function refilled_shadow(tape::Tape, x::Array, lane::Int)
    ref = same_offset(x.ref, reused_shadow(tape, x.ref.mem, lane))
    shadow = spare(() -> Compat.wrap(Array, ref, size(x)), Returns(true), tape, typeof(x))
    setfield!(shadow, :ref, ref)
    setfield!(shadow, :size, size(x))
    return shadow
end

function refilled_shadow(tape::Tape, x::T, lane::Int) where {T}
    return with_shadow_fields(tape, x, spare(() -> shallow_copy(x), Returns(true), tape, T), lane)
end

"Sets the fields of `target` to the shadows of those of `x`, or makes a new value if it is `nothing`."
@generated function with_shadow_fields(tape::Tape, x::T, target, lane::Int) where {T}
    fields = Any[:(reused_shadow(tape, getfield(x, $i), lane)) for i in 1:fieldcount(T)]
    target === Nothing && return Expr(:new, T, fields...)
    return Expr(:block, (:(setfield!(target, $i, $(fields[i]))) for i in eachindex(fields))..., :target)
end

"Whether `unsafe_wrap` has made this `Memory`. Its elements then do not follow its header, and its owner is null."
function is_wrapped(@nospecialize(memory::GenericMemory))::Bool
    header = Ptr{UInt}(address(memory))
    GC.@preserve memory begin
        (unsafe_load(header, 1) == 0 || unsafe_load(header, 2) == UInt(header) + 16) && return false
        return unsafe_load(header, 3) == 0
    end
end

"Refuses constants that share their elements through `unsafe_wrap`, since their shadows do not."
function check_wrapped_constants(tape::Tape)
    isempty(tape.shared.shadows) && return nothing
    table = tape.shared.shadows[1]
    isempty(table) && return nothing
    for memory in keys(table)
        memory isa GenericMemory && is_wrapped(memory) || continue
        for other in keys(table)
            other isa GenericMemory && other !== memory || continue
            isdisjoint(element_bytes(memory), element_bytes(other)) ||
                refuse(
                    "Use a `view`, or call `unsafe_wrap` inside the function.",
                    "Two constant arrays share their elements through `unsafe_wrap`, and may hold active floats.",
                )
        end
    end
    return nothing
end

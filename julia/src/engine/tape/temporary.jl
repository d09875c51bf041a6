# Temporary shadows: the shadows that constants have for the length of one call.
#
# A constant needs one if active data may be stored in it, or if the code that reads it also reads active data. Unless
# the caller could get hold of them, the tape keeps these shadows as *spares*. Its next call clears and reuses them in
# the same order, so a repeated call allocates nothing.

"The temporary shadow of a constant. An object has the same one throughout the call, however it is reached."
Base.@nospecializeinfer function temporary_shadow(tape::Tape, @nospecialize(x), lane::Int)
    value_holds_floats(x) || return x
    x isa Detached && return zero_shadow(x, IdDict{Any, Any}())
    @lock tape.shared.lock begin
        thrown = isempty(tape.exception) ? nothing : thrown_shadow(tape, x, lane)
        thrown === nothing || return thrown
        large_zeros = tape.reuses_shadows ? SpareZeros(tape) : nothing
        return rewrite(x, shadow_table(tape.shared, lane); copies = true, zeroes = true, large_zeros)
    end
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

"Called with a large `Memory`, returns a zeroed spare of the same type and length."
struct SpareZeros
    tape::Tape
end

function ((; tape)::SpareZeros)(x::Memory)
    # The allocator may return pages that are resident, which would look as if the last call had touched them.
    create() = (memory = similar(x); release_pages!(memory); memory)
    shadow = spare(create, earlier -> length(earlier) == length(x), tape, typeof(x))
    # A page fault costs about four times as much as clearing the page, so a shadow that is used densely keeps its
    # pages.
    resident_share(shadow) < 1 / 4 && release_pages!(shadow) || clear_bytes!(shadow, element_bytes(shadow))
    return shadow
end

function refilled_shadow(tape::Tape, x::Memory, ::Int)
    is_large_buffer(x) && return SpareZeros(tape)(x)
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

# Shadows that constants have for the length of one call.

"The shadow of a constant. Its aliases get the same one."
Base.@nospecializeinfer function temporary_shadow(tape::Tape, @nospecialize(x), lane::Int)
    holds_floats(typeof(x)) || return x
    x isa Detached && return zero_shadow(x, IdDict{Any, Any}())
    @lock tape.shared.lock begin
        thrown = isempty(tape.exception) ? nothing : recall(tape.shared, address(x))
        return thrown === nothing ?
            zero_shadow(x, shadow_table(tape.shared, lane)) :
            thrown[1 + lane]
    end
end

"The same for a value of a known type, which can use the objects of an earlier call again."
function constant_shadow(tape::Union{Nothing, Tape}, x::T, lane::Int)::T where {T}
    has_mutable_floats(T) || return zero_inline(x)
    tape.reuses_shadows && is_reusable(T) && return reused_shadow(tape, x, lane)
    return temporary_shadow(tape, x, lane)
end

"Gives generated code the temporary shadows of one lane."
struct ShadowLookup
    lane::Int
end

(lookup::ShadowLookup)(tape::Tape, @nospecialize(x)) = temporary_shadow(
    tape,
    x,
    lookup.lane,
)
(lookup::ShadowLookup)(tape::Tape, x::Array) = constant_shadow(tape, x, lookup.lane)

"Whether a `T` keeps its floats in flat arrays and in structs whose fields can all be set."
Base.@assume_effects :foldable function is_reusable(@nospecialize(T))::Bool
    has_mutable_floats(T) || return T isa DataType
    (is_tree(T) && T isa DataType && !(T <: Detached)) || return false
    T <: Union{Array, Memory} && return is_flat(eltype(T))
    (isprimitivetype(T) || T <: GenericMemoryRef || may_be_partial(T)) && return false
    is_settable(i) = !ismutabletype(T) || !(isconst(T, i) || Base.isfieldatomic(T, i))
    return all(i -> is_settable(i) && is_reusable(fieldtype(T, i)), 1:fieldcount(T))
end

"The next object that the last call used, if it `fits`, or else the one from `create()`."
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

function refilled_shadow(tape::Tape, x::Memory, ::Int)
    shadow = spare(
        () -> similar(x),
        earlier -> length(earlier) == length(x),
        tape,
        typeof(x),
    )
    return map!(zero_inline, shadow, x)
end

function refilled_shadow(tape::Tape, x::Array, lane::Int)
    ref = same_offset(x.ref, reused_shadow(tape, x.ref.mem, lane))
    shadow = spare(() -> Base.wrap(Array, ref, size(x)), Returns(true), tape, typeof(x))
    setfield!(shadow, :ref, ref)
    setfield!(shadow, :size, size(x))
    return shadow
end

function refilled_shadow(tape::Tape, x::T, lane::Int) where {T}
    return with_shadow_fields(
        tape,
        x,
        spare(() -> shallow_copy(x), Returns(true), tape, T),
        lane,
    )
end

"Sets the fields of `target` to the shadows of those of `x`, or makes a new value if it is `nothing`."
@generated function with_shadow_fields(tape::Tape, x::T, target, lane::Int) where {T}
    fields = Any[:(reused_shadow(tape, getfield(x, $i), lane)) for i in 1:fieldcount(T)]
    target === Nothing && return Expr(:new, T, fields...)
    return Expr(
        :block,
        (:(setfield!(target, $i, $(fields[i]))) for i in eachindex(fields))...,
        :target,
    )
end

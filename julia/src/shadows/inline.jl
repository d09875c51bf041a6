# Operations on *inline* floats, which are stored in an object or a value itself and not behind its pointers. Objects
# are handled as bytes, so that const fields, boxes and the payloads of unions need no cases of their own.

function zero_inline_code(@nospecialize(T), x)
    has_inline_floats(T) || return x
    T <: Float && return converted(T, 0)
    T isa Union && return :(zero_inline($x))
    may_be_partial(T) && return :(zero_partial($x)::$T)
    fields = Any[]
    for (i, (F, is_pointer)) in enumerate(slots(T))
        field = :(getfield($x, $i))
        push!(fields, is_pointer ? field : zero_inline_code(F, field))
    end
    return Expr(:new, T, fields...)
end

"A copy of the immutable `x` whose inline floats are zero."
@generated zero_inline(x::T) where {T} = zero_inline_code(T, :x)

# `new` cannot rebuild a value whose last fields may be undefined.
@noinline function zero_partial(@nospecialize(x))
    box = shallow_copy(x)
    transfer_floats!(box, nothing)
    return box
end

"""
Overwrites the floats inside the object or box `target` with those at the same places in
`source`, or with zeros when `source` is `nothing`.
"""
Base.@nospecializeinfer @noinline function transfer_floats!(@nospecialize(target), @nospecialize(source))
    if target isa GenericMemory
        transfer_elements!(target, source, 1:length(target))
    else
        from = source === nothing ? nothing : address(source)
        GC.@preserve target source transfer_fields!(address(target), from, target)
    end
    return nothing
end

"Sets the floats inside an object or a box to zero. One that holds nothing else needs no code for its type."
Base.@nospecializeinfer function clear_inline!(@nospecialize(x), shape::Outline)
    shape.is_all_floats || return shape.has_inline_floats ? transfer_floats!(x, nothing) : nothing
    GC.@preserve x Libc.memset(
        shape.kind === MEMORY ? Compat.elements_address(x, false) : address(x),
        0,
        Core.sizeof(x),
    )
    return nothing
end

function transfer_code(@nospecialize(T::DataType), offset::Int)
    T <: Float && return :(unsafe_store!(Ptr{$T}(to + $offset), load_or_zero($T, from, $offset)))
    code = Expr(:block)
    for i in 1:fieldcount(T)
        F, field = fieldtype(T, i), Compat.DataTypeFieldDesc(T)[i]
        (!field.isptr && has_inline_floats(F)) || continue
        start = offset + Int(field.offset)
        if F isa Union
            payload = Int(field.size) - 1
            selector = :(unsafe_load(to + $(start + payload)))
            push!(code.args, transfer_union_code(F, start, payload, selector))
        else
            push!(code.args, transfer_code(F, start))
        end
    end
    return code
end

# A float may later be stored in any byte of the payload. So the bytes that the current member leaves unused are cleared
# too, and all those of a member without floats.
function transfer_union_code(@nospecialize(U::Union), offset::Int, payload::Int, selector)
    code = Expr(:block)
    for (k, M) in enumerate(Base.uniontypes(U))
        used = has_inline_floats(M) ? sizeof(M) : 0
        floats = used > 0 ? transfer_code(M, offset) : nothing
        push!(
            code.args,
            quote
                if $selector == $(k - 1)
                    $floats
                    from === nothing && Libc.memset(to + $(offset + used), 0, $(payload - used))
                end
            end,
        )
    end
    return code
end

# The last argument gives the type. Dispatch on a value is faster than on a `Type`.
@generated function transfer_fields!(to::Ptr{UInt8}, from, ::T) where {T}
    return Expr(:block, transfer_code(T, 0), :(return nothing))
end

@generated function transfer_elements!(target::GenericMemory{K, E}, source, range) where {K, E}
    (Base.allocatedinline(E) && has_inline_floats(E)) || return :(return nothing)
    stride = Compat.aligned_sizeof(E)
    # The selectors of a union follow the last element.
    selector = :(unsafe_load(Ptr{UInt8}(target.ptr) + length(target) * $stride, i))
    element = E isa Union ? transfer_union_code(E, 0, stride, selector) : transfer_code(E, 0)
    return quote
        first_target = Ptr{UInt8}(target.ptr)
        first_source = source === nothing ? nothing : Ptr{UInt8}(source.ptr)
        GC.@preserve target source for i in range
            to = first_target + (i - 1) * $stride
            from = source === nothing ? nothing : first_source + (i - 1) * $stride
            $element
        end
        return nothing
    end
end

load_or_zero(::Type{T}, ::Nothing, ::Int) where {T} = converted(T, 0)
load_or_zero(::Type{T}, from::Ptr{UInt8}, offset::Int) where {T} = unsafe_load(Ptr{T}(from + offset))

"The offset and the type of each float that lies within an object or a value."
const FloatFields = Vector{Tuple{Int, DataType}}

"Adds the floats of `x`, which lies at `start`. Returns whether every value of its type has the same ones."
Base.@nospecializeinfer function add_float_fields!(found::FloatFields, @nospecialize(x), start::Int)::Bool
    T, is_fixed = typeof(x), true
    x isa Float && push!(found, (start, T))
    for i in 1:nfields(x)
        (!is_pointer_field(T, i) && has_inline_floats(fieldtype(T, i))) || continue
        is_fixed &= isdefined(x, i) && add_float_fields!(found, raw_getfield(x, i), start + Int(fieldoffset(T, i)))
        is_fixed &= !(fieldtype(T, i) isa Union)
    end
    return is_fixed
end

Base.@nospecializeinfer @noinline function fixed_float_fields(@nospecialize(x))
    found = FloatFields()
    return add_float_fields!(found, x, 0) ? found : nothing
end

const FLOAT_FIELDS = TypeCache{Union{Nothing, FloatFields}}()

Base.@nospecializeinfer function float_fields(@nospecialize(x))::FloatFields
    fixed = cached_answer(fixed_float_fields, FLOAT_FIELDS, x)
    fixed === nothing || return fixed
    found = FloatFields()
    add_float_fields!(found, x, 0)
    return found
end

"Calls `f(offset, T)` on each float that lies within the object or value `x`."
Base.@nospecializeinfer function each_float(f::F, @nospecialize(x)) where {F}
    for (offset, T) in float_fields(x)
        # The usual types need no run-time dispatch.
        T === Float64 ? f(offset, Float64) : T === Float32 ? f(offset, Float32) : f(offset, T)
    end
    return nothing
end

function add_inline_code(@nospecialize(T), x, y)
    has_inline_floats(T) || return x
    T <: Float && return :(float_sum($x, $y))
    T isa Union && return :(add_inline($x, $y))
    fields = Any[]
    for (i, (F, is_pointer)) in enumerate(slots(T))
        left, right = :(getfield($x, $i)), :(getfield($y, $i))
        push!(fields, is_pointer ? left : add_inline_code(F, left, right))
    end
    return Expr(:new, T, fields...)
end

"A copy of the immutable `x` with the inline floats of `y` added."
@generated add_inline(x::T, y::T) where {T} = add_inline_code(T, :x, :y)

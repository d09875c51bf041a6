# What the parts of each kind of value are, and how to read and replace one.
#
#   - A struct has its defined fields, and a `Memory` or a `SimpleVector` its assigned elements.
#   - An `Array` has its elements. As storage its one part is its `Memory`, which other arrays may share.
#   - A `MemoryRef` has its `Memory`.
#   - A `Dict` is a struct, but its values are the only parts that a program can overwrite.
#   - A foreign array has none. See `foreign.jl`.
#
# Reverse mode adds derivatives inside boxes, so the identity of a box matters. Specialised code is free to
# unbox a value and box it again. Values are therefore kept as `Any` here, and moved by builtins.

"What a value may refer to without owning its contents."
const Unowned = Union{
    Type,
    Module,
    Symbol,
    String,
    Task,
    IO,
    Base.AbstractLock,
    WeakRef,
    BigFloat,
    BigInt,
    Method,
    Core.MethodInstance,
    Core.SimpleVector,
}

"A field, or all the elements of a container. The flags describe its declared type."
struct Slot
    index::Int
    is_pointer::Bool
    # Whether it may lead to another object, and to floats in another object.
    links::Bool
    links_floats::Bool
    # Whether it holds floats, other than as plain bytes of one type.
    varies_floats::Bool
end

function Slot(index::Int, @nospecialize(F), is_pointer::Bool)
    links = is_pointer || !(isbitstype(F) || Base.isbitsunion(F))
    links_floats = is_pointer ? holds_floats(F) : has_mutable_floats(F)
    return Slot(index, is_pointer, links, links_floats, holds_floats(F) && !is_flat(F))
end

"Whether a `T` maps keys that may hold floats to values that may. The keys of a `Set` are its data."
has_float_keys(@nospecialize(T::DataType)) = T <: Dict && holds_floats(T.parameters[1]) && holds_floats(T.parameters[2])

"""
The positions of the *tables* of a collection with floats. Those are the arrays that only say where its entries are:
the slots and keys of a `Dict`, or the pattern of a sparse matrix.
"""
function find_tables(@nospecialize(T::DataType))::Vector{Int}
    T <: Union{AbstractDict, AbstractSet, AbstractArray} && !(T <: Union{Storage, SubArray}) && holds_floats(T) ||
        return Int[]
    is_keys(i::Int) = has_float_keys(T) && fieldname(T, i) === :keys
    return Int[i for (i, F) in enumerate(fieldtypes(T)) if is_keys(i) || F <: Storage && !holds_floats(F)]
end

"Whether a value of type `T` may have a part with floats, at any depth, whose type `is_wanted`."
function may_reach(@nospecialize(is_wanted), @nospecialize(T))::Bool
    # A recursive type may have ever larger types as parts.
    pending, seen, limit = Any[T], IdSet{Any}(), is_tree(T) ? typemax(Int) : MAX_TYPE_DEPTH
    while !isempty(pending)
        S = pop!(pending)
        (holds_floats(S) && !in!(S, seen)) || continue
        if S isa Union
            push!(pending, S.a, S.b)
        elseif !isconcretetype(S) || S === Core.SimpleVector || length(seen) > limit || is_wanted(S)::Bool
            return true
        else
            foreach(slot -> push!(pending, slot[1]), slots(S))
        end
    end
    return false
end

@enum Kind::UInt8 STRUCT ARRAY MEMORY MEMORY_REF SIMPLE_VECTOR DICT FOREIGN

function kind_of(@nospecialize(T::DataType))
    T <: Array && return ARRAY
    T <: GenericMemory && return MEMORY
    T <: GenericMemoryRef && return MEMORY_REF
    return T === Core.SimpleVector ? SIMPLE_VECTOR : T <: Dict ? DICT : STRUCT
end

"What a walk needs to know of a value's type. Asking the type each time would be slow."
mutable struct Outline
    const kind::Kind
    const holds_floats::Bool
    # Whether floats lie within the object or the box itself.
    const has_inline_floats::Bool
    # Whether every byte of it is part of a float.
    const is_all_floats::Bool
    const is_tree::Bool
    const is_owned::Bool
    const slots::Vector{Slot}
    const tables::Vector{Int}
end

function is_all_floats(@nospecialize(T))::Bool
    T <: Float && return T isa DataType
    (isconcretetype(T) && holds_floats(T) && !isprimitivetype(T) && !(T <: Array)) || return false
    T <: GenericMemory || !Compat.datatype_haspadding(T) || return false
    return T !== Core.SimpleVector && all(((F, is_pointer),) -> !is_pointer && is_all_floats(F), slots(T))
end

function Outline(@nospecialize(T::DataType))
    declared = T === Core.SimpleVector ? Tuple{Any, Bool}[(Any, true)] : slots(T)
    # The elements of an `Array` are in its `Memory`.
    is_inline = T <: Float || !(T <: Array) && any(((F, is_pointer),) -> !is_pointer && has_inline_floats(F), declared)
    found = Slot[Slot(i, F, is_pointer) for (i, (F, is_pointer)) in enumerate(declared)]
    return Outline(
        kind_of(T),
        holds_floats(T),
        is_inline,
        is_all_floats(T),
        is_tree(T),
        !(T <: Unowned),
        found,
        find_tables(T),
    )
end

# Generated, so that it is computed once for each type.
@generated type_outline(::T) where {T} = Outline(T)

const OUTLINES = TypeCache{Outline}()

"The `Outline` of the type of `x`."
Base.@nospecializeinfer outline(@nospecialize(x)) = cached_answer(uncached_outline, OUTLINES, x)

Base.@nospecializeinfer @noinline uncached_outline(@nospecialize(x)) = type_outline(x)

"Stands for a field or an element that has no value."
struct Unassigned end

memory_order(@nospecialize(x)) = typeof(x).parameters[1] === :atomic ? :monotonic : :not_atomic

@inline function element_ref(@nospecialize(x), kind::Kind, i::Int)
    return Core.memoryrefnew(kind === ARRAY ? getfield(x, :ref) : Core.memoryrefnew(x), i, false)
end

"Field or element `i` of `x`, or `Unassigned()`. That is the very object for a pointer, and a new box otherwise."
Base.@nospecializeinfer @noinline function part(@nospecialize(x), kind::Kind, slot::Slot, i::Int)
    if kind === ARRAY || kind === MEMORY
        slot.is_pointer && return Compat.boxed_element(x, kind === ARRAY, i, Unassigned())
        ref, order = element_ref(x, kind, i), memory_order(x)
        return Core.memoryref_isassigned(ref, order, false) ? Core.memoryrefget(ref, order, false) : Unassigned()
    end
    kind === SIMPLE_VECTOR && return (x::Core.SimpleVector)[i]
    return isdefined(x, i) ? raw_getfield(x, i) : Unassigned()
end

"Replaces a part of a mutable object, or of a box or a `SimpleVector` that nothing else has seen yet."
Base.@nospecializeinfer @noinline function set_part!(
    @nospecialize(x),
    kind::Kind,
    slot::Slot,
    i::Int,
    @nospecialize(value),
)
    if kind === MEMORY && slot.is_pointer
        Compat.set_boxed_element!(x, i, value)
    elseif kind === ARRAY || kind === MEMORY
        Core.memoryrefset!(element_ref(x, kind, i), value, memory_order(x), false)
    elseif kind === SIMPLE_VECTOR
        store_pointer!(x, i * sizeof(Ptr{UInt8}), value)
    else
        raw_setfield!(x, i, value)
    end
    return nothing
end

"The `Memory` that an `Array` or a `MemoryRef` points into."
memory_of(array::Array) = array.ref.mem
memory_of(ref::GenericMemoryRef) = ref.mem

"The reference to the same position of another `Memory`."
function same_offset(ref::GenericMemoryRef, memory::GenericMemory)
    index = Core.memoryrefoffset(ref)
    return index == 1 ? memoryref(memory) : memoryref(memory, index)
end

set_memory!(array::Array, memory::Memory) = (setfield!(array, :ref, same_offset(array.ref, memory)); nothing)

Base.@nospecializeinfer function set_memory!(@nospecialize(box::GenericMemoryRef), @nospecialize(memory))
    copy_contents!(box, same_offset(box, memory))
    return nothing
end

"The positions of the entries in the `keys` and `vals` of a `Dict`. The others may hold anything."
filled_slots(dict::Dict) = Int[i for i in eachindex(dict.slots) if Compat.isslotfilled(dict, i)]

"Gives `object` the parts of `saved`, which has its type and size."
copy_contents!(object::GenericMemory, saved::GenericMemory) = copyto!(object, saved)

Base.@nospecializeinfer function copy_contents!(@nospecialize(object), @nospecialize(saved))
    for i in 1:nfields(saved)
        isdefined(saved, i) && raw_setfield!(object, i, raw_getfield(saved, i))
    end
    return object
end

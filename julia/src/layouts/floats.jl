# Where the values of a type keep their floats. The predicates fold to constants for a known
# type, and are compiled once, so generators and run-time code can call them too.

const Float = Union{Core.BFloat16, Float16, Float32, Float64}
const ComplexFloat = Complex{<:Float}
const FloatNumber = Union{Float, ComplexFloat}

# Base gives `Core.BFloat16` no methods, so these do not ask for any.
"`number` as a `T`."
converted(::Type{T}, number::Real) where {T} = convert(T, number)
converted(::Type{Core.BFloat16}, number::Real) = Core.Intrinsics.fptrunc(Core.BFloat16, Float32(number))
converted(::Type{Core.BFloat16}, number::Core.BFloat16) = number
float_sum(x::T, y::T) where {T <: Float} = Core.Intrinsics.add_float(x, y)

"A wrapper that hides `value` from differentiation. The value must never change, and only inactive code may read it."
mutable struct Sealed
    const value::Any
end

Base.deepcopy_internal(sealed::Sealed, ::IdDict) = sealed

"""
Types that carry no derivative, whatever their fields could hold. The core is given the same union. A
value is its own shadow, what is read from its fields is a constant, and active floats cannot be put there.
"""
const Opaque = Union{
    Sealed,
    Type,
    TypeVar,
    Core.TypeofVararg,
    Core.TypeName,
    Module,
    AbstractString,
    Task,
    WeakRef,
    Timer,
    Base.AsyncCondition,
    Compat.LibuvStream,
    Base.Process,
    Base.ProcessChain,
    Base.AbstractLock,
    Base.CoreLogging.ConsoleLogger,
    Base.CoreLogging.SimpleLogger,
    MersenneTwister,
    Method,
    GlobalRef,
    Core.Binding,
    Core.MethodTable,
    Core.MethodInstance,
    Core.CodeInstance,
    Core.CodeInfo,
}

# A type such as `struct A{T}; next::A{Tuple{T}}; end` reaches infinitely many others.
const MAX_TYPE_DEPTH = 64

"""
    holds_floats(T)

Whether a value of type `T` may reach a `Float`, through fields,
elements or a typed pointer.
"""
Base.@assume_effects :foldable :nothrow function holds_floats(@nospecialize(T))::Bool
    return reaches_floats(T, nothing, 0)
end

function reaches_floats(@nospecialize(T), seen::Union{Nothing, IdSet{Any}}, depth::Int)::Bool
    T isa TypeVar && return reaches_floats(T.ub, seen, depth)
    T isa Core.TypeofVararg && return reaches_floats(Base.unwrapva(T), seen, depth)
    T isa UnionAll && return reaches_floats(T.body, seen, depth)
    T isa Union && return reaches_floats(T.a, seen, depth) || reaches_floats(T.b, seen, depth)
    T isa DataType || return false
    T <: Float && return true
    family = T.name.wrapper
    (family === Ptr || family === Core.LLVMPtr || family === Array) &&
        return reaches_floats(T.parameters[1], seen, depth + 1)
    (family === GenericMemory || family === GenericMemoryRef) && return reaches_floats(T.parameters[2], seen, depth + 1)
    (isprimitivetype(T) || family <: Opaque) && return false
    (isabstracttype(T) || T === Core.SimpleVector || depth > MAX_TYPE_DEPTH) && return true
    family === NamedTuple && return reaches_floats(T.parameters[2], seen, depth + 1)
    if !isbitstype(T)
        seen === nothing && (seen = IdSet{Any}())
        T in seen && return false
        push!(seen, T)
    end
    for F in (family === Tuple ? T.parameters : Base.datatype_fieldtypes(T))
        reaches_floats(F, seen, depth + 1) && return true
    end
    return false
end

"""
    has_inline_floats(T)

Whether a value of type `T` may hold floats that are copied with it. False for a mutable
type, whose value is a pointer. A union or an abstract type answers for any of its members.
"""
Base.@assume_effects :foldable :nothrow function has_inline_floats(@nospecialize(T))::Bool
    holds_floats(T) || return false
    T isa Union && return has_inline_floats(T.a) || has_inline_floats(T.b)
    ismutabletype(T) && return false
    (T isa DataType && isconcretetype(T)) || return true
    isprimitivetype(T) && return T <: Float
    for i in 1:fieldcount(T)
        !is_pointer_field(T, i) && has_inline_floats(fieldtype(T, i)) && return true
    end
    return false
end

"""
    has_mutable_floats(T)

Whether a value of type `T` may reach floats through a pointer: in a mutable object, in a
boxed field, or behind a `Ptr`. A union or an abstract type answers for any of its members.
"""
Base.@assume_effects :foldable :nothrow function has_mutable_floats(@nospecialize(T))::Bool
    holds_floats(T) || return false
    T isa Union && return has_mutable_floats(T.a) || has_mutable_floats(T.b)
    (T isa DataType && isconcretetype(T) && !ismutabletype(T)) || return true
    isprimitivetype(T) && return !(T <: Float)
    for i in 1:fieldcount(T)
        F = fieldtype(T, i)
        (is_pointer_field(T, i) ? holds_floats(F) : has_mutable_floats(F)) && return true
    end
    return false
end

"Whether field `i` of the concrete type `T` is stored as a pointer to an object."
Base.@assume_effects :foldable function is_pointer_field(@nospecialize(T::DataType), i::Int)::Bool
    return Compat.DataTypeFieldDesc(T)[i].isptr
end

const Storage = Union{Array, GenericMemory}

"The declared type of each field or element of `T`, and whether it is stored as a pointer."
function slots(@nospecialize(T::DataType))
    T <: Storage && return Tuple{Any, Bool}[(eltype(T), !Base.allocatedinline(eltype(T)))]
    return Tuple{Any, Bool}[(fieldtype(T, i), is_pointer_field(T, i)) for i in 1:fieldcount(T)]
end

"""
    is_tree(T)

Whether the type alone says where the floats of a `T` are: it is not recursive, and holds
them neither in abstract fields nor in boxes. Such a value is traversed without bookkeeping.
"""
Base.@assume_effects :foldable :nothrow function is_tree(@nospecialize(T))::Bool
    return is_tree_slot(T, false, Any[])
end

"`is_tree` for a field or an element of type `T`. `ancestors` are the types that enclose it, to detect recursion."
function is_tree_slot(@nospecialize(T), is_pointer::Bool, ancestors::Vector{Any})::Bool
    holds_floats(T) || return true
    if T isa Union
        return is_tree_slot(T.a, is_pointer, ancestors) && is_tree_slot(T.b, is_pointer, ancestors)
    end
    (T isa DataType && isconcretetype(T) && T !== Core.SimpleVector) || return false
    is_pointer && !ismutabletype(T) && return false
    (T in ancestors || length(ancestors) > MAX_TYPE_DEPTH) && return false
    isbitstype(T) && return true
    push!(ancestors, T)
    for (F, boxed) in slots(T)
        is_tree_slot(F, boxed, ancestors) || return false
    end
    pop!(ancestors)
    return true
end

"Whether a `T` is plain bytes without unions or pointers to floats."
is_flat(@nospecialize(T)) = isbitstype(T) && !has_mutable_floats(T)

"Whether a constructor of `T` may leave fields undefined."
may_be_partial(@nospecialize(T::DataType)) = T.name.n_uninitialized > 0

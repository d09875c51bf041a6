# Flattens a struct into its *leaves*, and generates code that takes it apart or rebuilds it. A kernel and its derivative
# pass each other only leaves, so each pointer is a parameter of its own. So do a derivative and a typed rule.

"""
A value of a primitive type inside a struct, or an *object*, which is any part that cannot be rebuilt from its fields.
`path` has the indices of the nested fields that lead to it.
"""
struct Leaf
    type::Any
    path::Vector{Int}
end

"Whether a value of type `T` is a leaf itself."
function is_leaf(@nospecialize(T))::Bool
    (T isa DataType && isconcretetype(T)) || return true
    isbitstype(T) && return isprimitivetype(T)
    return ismutabletype(T) || may_be_partial(T) || T <: GenericMemoryRef
end

is_leaf_field(@nospecialize(T::DataType), i::Int) = is_pointer_field(T, i) || is_leaf(fieldtype(T, i))

"The leaves in the fields of a `T`, even if it is mutable. A primitive type is its own leaf."
function leaves(@nospecialize(T::DataType), path::Vector{Int} = Int[])::Vector{Leaf}
    isprimitivetype(T) && return Leaf[Leaf(T, path)]
    found = Leaf[]
    for i in 1:fieldcount(T)
        F, inner = fieldtype(T, i), push!(copy(path), i)
        is_leaf_field(T, i) ? push!(found, Leaf(F, inner)) : append!(found, leaves(F, inner))
    end
    return found
end

"The leaves of an argument of type `T`. There are none if `T` is a `Type{...}`, which says what the value is."
value_leaves(@nospecialize(T))::Vector{Leaf} = Base.isType(T) ? Leaf[] : is_leaf(T) ? Leaf[Leaf(T, Int[])] : leaves(T)

is_object(leaf::Leaf) = !isprimitivetype(leaf.type)
is_float(leaf::Leaf) = !is_object(leaf) && leaf.type <: Float
is_pointer(leaf::Leaf) = leaf.type <: Union{Ptr, Core.LLVMPtr}

"The expression for a leaf of `value`."
function read_leaf(@nospecialize(value), leaf::Leaf)
    for i in leaf.path
        value = Expr(:call, getfield, value, i)
    end
    return value
end

"The expression for a `T` made of the first expressions in `parts`, which it removes."
function build!(@nospecialize(T::DataType), parts::Vector{Any})
    isprimitivetype(T) && return popfirst!(parts)
    built = Expr(:new, T)
    for i in 1:fieldcount(T)
        push!(built.args, is_leaf_field(T, i) ? popfirst!(parts) : build!(fieldtype(T, i), parts))
    end
    return built
end

"Like `build!`, from the `value_leaves`."
build_value!(@nospecialize(T), parts::Vector{Any}) = is_leaf(T) ? popfirst!(parts) : build!(T, parts)

"How LLVM's IR spells a primitive type."
function llvm_type(@nospecialize(T::DataType))::String
    T === Float16 && return "half"
    T === Float32 && return "float"
    T === Float64 && return "double"
    T === Core.BFloat16 && return "bfloat"
    T <: Ptr && return "ptr"
    T <: Core.LLVMPtr && return "ptr addrspace($(T.parameters[2]))"
    return "i$(8 * Core.sizeof(T))"
end

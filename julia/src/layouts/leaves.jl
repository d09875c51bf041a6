# Flattens a struct into its *leaves*, the values of primitive types in it, and generates code that takes it apart or
# rebuilds it. A kernel and its derivative pass each other only leaves, so each pointer is a parameter of its own.

"A value of a primitive type inside a struct. `path` has the indices of the nested fields that lead to it."
struct Leaf
    type::DataType
    path::Vector{Int}
end

function leaves(@nospecialize(T::DataType), path::Vector{Int} = Int[])::Vector{Leaf}
    isprimitivetype(T) && return Leaf[Leaf(T, path)]
    found = Leaf[]
    for i in 1:fieldcount(T)
        append!(found, leaves(fieldtype(T, i), push!(copy(path), i)))
    end
    return found
end

is_float(leaf::Leaf) = leaf.type <: Float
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
        push!(built.args, build!(fieldtype(T, i), parts))
    end
    return built
end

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

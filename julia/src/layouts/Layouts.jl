"""
Where the values of a type keep their floats. It knows types, and nothing of values or derivatives.
"""
module Layouts

using Random: MersenneTwister
using ..Compat

export ComplexFloat, Float, FloatNumber, Leaf, MAX_TYPE_DEPTH, Opaque, Sealed, Storage, build!, converted, float_sum
export has_inline_floats, has_mutable_floats, holds_floats, is_flat, is_float, is_pointer, is_pointer_field, is_tree
export leaves, llvm_type, may_be_partial, read_leaf, slots

include("floats.jl")
include("leaves.jl")

end

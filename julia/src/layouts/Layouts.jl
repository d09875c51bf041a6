"""
Answers where the values of a type keep their floats: inline, behind pointers, or nowhere. The answers depend only on
types, and this module knows nothing of derivatives.
"""
module Layouts

using Random: MersenneTwister
using ..Compat

export ComplexFloat, Float, FloatNumber, Leaf, MAX_TYPE_DEPTH, Opaque, Sealed, Storage, TypeCache, build!, build_value!
export cached_answer, converted, float_sum, has_inline_floats, has_mutable_floats, holds_floats, is_flat, is_float
export is_object, is_pointer, is_pointer_field, is_tree, leaves, llvm_type, may_be_partial, read_leaf, slots
export value_holds_floats, value_leaves

include("floats.jl")
include("leaves.jl")
include("type_cache.jl")

end

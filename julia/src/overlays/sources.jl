# Active data that does not come from an argument.

"""
Does nothing. In a derivative the floats of `x` have shadows, and rules that get `x` are called, even if nothing active
has been stored in it. That is for data from another process, where activity analysis cannot follow it.
"""
@noinline activate!(x) = Base.donotdelete(x)

EnzymeRules.mutates(::typeof(activate!), _) = Val((1,))
EnzymeRules.forward(_, ::Const{typeof(activate!)}, ::Type, ::Annotation) = nothing
EnzymeRules.reverse(_, ::Const{typeof(activate!)}, ::Type, ::Nothing, ::Annotation) = (nothing,)

function EnzymeRules.augmented_primal(_, ::Const{typeof(activate!)}, ::Type, ::Annotation)
    return EnzymeRules.AugmentedReturn(nothing, nothing, nothing)
end

# Refuses active floats that are written to an `IOBuffer` as bytes. They would be read again without their derivatives.
# These are rules because a rule is called only for active data, so constants can still be written.

const FloatData = Union{FloatNumber, AbstractArray{<:FloatNumber}}

for rule in (:forward, :augmented_primal)
    @eval function EnzymeRules.$rule(
        config,
        ::Const{typeof(write)},
        result,
        ::Annotation{IOBuffer},
        ::Annotation{<:FloatData},
    )
        return refuse(
            "Keep them in an array, or write `ignore_derivatives(x)` if they need no derivative.",
            "Active floats are written to an `IOBuffer` as bytes, which have no derivative.",
        )
    end
end

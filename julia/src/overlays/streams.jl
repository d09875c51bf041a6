# Floats that are written to a buffer as bytes are there to be read again, without derivatives.
# A rule is used only on active data, so these refuse no more than that.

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

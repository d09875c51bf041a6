# The derivatives of the elements of a structured array by its stored floats, which an `@easy_rule` needs.

float_elements(x::AbstractArray) = float.(collect(x))

EnzymeRules.element_tangents(x::AbstractArray, dx::AbstractArray) = only(autodiff(
    Forward,
    float_elements,
    Duplicated(x, dx),
))

weighted_elements(x::AbstractArray, weights::Array) = sum(real, conj.(weights) .* float_elements(x))

function EnzymeRules.pull_elements(x::Annotation, adjoints::Array)
    return autodiff(Reverse, weighted_elements, Active, x, Const(adjoints))[1][1]
end

function EnzymeRules.is_own_basis(y::AbstractArray)::Bool
    (y isa Array || !holds_floats(eltype(y))) && return true
    # The slope of the sum by each float counts the elements that it is.
    counts = gradient(Reverse, weighted_elements, y, Const(ones(size(y))))[1]
    return iszero(make_zero(y)) && all(count -> iszero(count) || isone(count), counts)
end

# LinearAlgebra and SparseArrays test a matrix of any type for a structure, and then read only a part of
# it. There the structure must not be an accident of this point. Elsewhere the tests keep their answers.

const StructureTest = Union{
    typeof(LinearAlgebra.istriu),
    typeof(LinearAlgebra.istril),
    typeof(LinearAlgebra.isdiag),
    typeof(LinearAlgebra.ishermitian),
    typeof(LinearAlgebra.issymmetric),
}

"The functions of those libraries that pick an algorithm by such a test, and have one for any matrix."
const PICK_BY_STRUCTURE = split(
    "\\ ^ inv pinv det logabsdet factorize _factorize ldiv! rdiv! lmul! rmul! eigen eigvals " *
        "exp! log sqrt cbrt cis sincos sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh",
)

overlay(test::StructureTest, A::AbstractMatrix{<:FloatNumber}) = original(test, A)

function overlay_within(caller::Method, ::Type{<:StructureTest})
    is_library = nameof(Base.moduleroot(caller.module)) in (:LinearAlgebra, :SparseArrays)
    # The body of a method with keywords is named `#name#number`.
    name = first(eachsplit(lstrip(String(caller.name), '#'), '#'))
    return is_library && name in PICK_BY_STRUCTURE ? holds_nearby : overlay
end

holds_nearby(test::F, A) where {F} = call_inactive(test, A) &&
    call_inactive(test, nudged(A))

# `factorize` makes all its tests at once.
function overlay(f::typeof(LinearAlgebra.getstructure), A::AbstractMatrix{<:FloatNumber})
    return map(&, call_inactive(f, A), call_inactive(f, nudged(A)))
end

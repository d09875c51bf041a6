# LinearAlgebra and SparseArrays skip work where a number is exactly 0 or 1, or a matrix happens to have
# a structure. The derivative needs that work. So in their code an equality test on an active float is
# false, as it is at the points nearby. `frontend/equalities.jl` rewrites the tests on scalars.
#
# A test keeps its answer if it guards a throw, if it is part of a predicate, whose answer the program may
# see, or if it is in one of the lists below.

"Functions whose tests on scalars find a pivot, a divisor of zero or a mistake."
const CHECKS_SCALARS = Dict(
    :LinearAlgebra => split(
        """
        generic_lufact! _lu_tridiag! lu! _chol! _cholpivoted! cholesky! generic_bunchkaufman! inertia
        reflector! givensAlgorithm _det_tau det det_bareiss! ldiv! pinv _vectorpinv rank
        eigen eigen! svd svd! Schur generic_norm2 generic_normp opnorm cond fill!
    """,
    ),
    :SparseArrays => split("opnorm opnormestinv cond"),
)

"Functions that have no algorithm for a matrix without the structure that they test for."
const CHECKS_STRUCTURE = split("cholesky cholesky! bunchkaufman! bunchkaufman_native! Bidiagonal")

"Whether a module is a part of LinearAlgebra or SparseArrays that is differentiated. Their other modules wrap C."
function is_matrix_library(scope::Module)
    return nameof(Base.moduleroot(scope)) in (:LinearAlgebra, :SparseArrays) &&
        nameof(scope) in (:LinearAlgebra, :SparseArrays, :HigherOrderFns)
end

"The name in the source. A method with keywords has a body `#name#1`, and a closure is `#name##1`."
function source_name(method::Method)
    return first(eachsplit(lstrip(String(method.name), '#'), '#'))
end

is_predicate(name::AbstractString) = startswith(name, r"_?(is|find)|==|nzeq|hash|show")

"Whether this is SparseArrays' own spelling of `iszero`, whose test is that of its caller."
function wraps_iszero(method::Method)
    return method.name in (:_iszero, :_isnotzero) && nameof(method.module) === :SparseArrays
end

"Whether an equality test in `caller`, a method of the module `owner`, only skips work, and so may be made to fail."
function skips_by_value(owner::Module, caller::Method)
    is_matrix_library(owner) || return false
    wraps_iszero(caller) && return true
    library, name = nameof(Base.moduleroot(owner)), source_name(caller)
    # The closures of LinearAlgebra are the predicates of `all` and `any`.
    library === :LinearAlgebra && occursin(r"##|^#\d+$", String(caller.name)) && return false
    return !is_predicate(name) && name ∉ CHECKS_SCALARS[library]
end

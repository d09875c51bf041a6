# LinearAlgebra's tests for a matrix's structure and for exact values, which must not choose a shortcut that lacks
# a derivative. `overlays/equalities.jl` explains the rule, and lists the exceptions.

const StructureTest = Union{
    typeof(LinearAlgebra.istriu),
    typeof(LinearAlgebra.istril),
    typeof(LinearAlgebra.isdiag),
    typeof(LinearAlgebra.ishermitian),
    typeof(LinearAlgebra.issymmetric),
}

overlay(test::StructureTest, A::AbstractMatrix{<:FloatNumber}) = original(test, A)

function overlay_within(caller::Method, ::Type{<:StructureTest})
    name = source_name(caller)
    is_matrix_library(caller.module) && !is_predicate(name) || return overlay
    # A test of validity keeps its answer, and the core must not take it for a shortcut.
    return name in CHECKS_STRUCTURE ? call_reading : has_constant_structure
end

"The value of `x` if that is a constant, and NaN, which equals nothing, if it is active."
unequal_if_active(x::Float) = cut(ifelse(has_derivative(x), oftype(x, NaN), x))

function without_active_entries(A::AbstractMatrix{T}) where {T}
    shows_its_floats(A) && return map_floats(unequal_if_active, A)
    return tabulate((i, j) -> map_floats(unequal_if_active, A[i, j]), T, size(A)...)
end

function has_constant_structure(test::F, A::AbstractMatrix) where {F}
    return call_inactive(test, A) && call_inactive(test, without_active_entries(A))
end

# `factorize` makes all its tests at once.
function overlay(f::typeof(LinearAlgebra.getstructure), A::AbstractMatrix{<:FloatNumber})
    return map(&, call_inactive(f, A), call_inactive(f, without_active_entries(A)))
end

# The norm of order zero counts entries and is not a limit of the others, so this test of an active `p` must hold.
function overlay(f::typeof(LinearAlgebra.norm), x, p::Float)
    return iszero(cut(p)) ? f(x, 0) : original(f, x, p)
end

# At the origin this returns the largest magnitude. A nested derivative must see the root there, which it refuses.
function overlay(f::typeof(LinearAlgebra.generic_norm2), x::AbstractArray{<:Float})
    value = original(f, x)
    return derivative_order() > 1 && iszero(cut(value)) ? graft(value, sqrt(sum(abs2, x))) : value
end

# The general formula divides by zero where this takes its shortcuts.
function overlay(f::typeof(LinearAlgebra.givensAlgorithm), a::T, b::T) where {T <: FloatNumber}
    # The rotation is discontinuous here, so it keeps the derivative of LinearAlgebra's own code.
    iszero(cut_bits(a)) && (T <: Complex || iszero(cut_bits(b))) && return original(f, a, b)
    cosine, sine, r = call_inactive(f, a, b)
    radius = hypot(a, b) * (T <: Real ? sign(r) : sign(a))
    return graft_parts(cosine, oftype(cosine, real(a / radius))),
        graft_parts(sine, conj(b / radius)),
        graft_parts(r, radius)
end

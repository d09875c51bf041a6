# The derivative of a root by the implicit function theorem.
#
# The solver runs without a derivative, and gives a root `x` of `residual(x, p)`. Let `J` be the residual's Jacobian by
# `x`, as a constant. One step of the chord method,
#
#     x = graft(x, x - J \ residual(x, p))
#
# keeps the value of `x`, and gives it the derivative `-J \ (∂residual/∂p * dp)`. Each further step makes one more order
# of derivatives exact, so a nested derivative takes a step for each level. The residual is differentiated like any
# other code, and so its parameters may be anywhere: in arguments, closures or globals.

"""
    EnzymeRS.implicit_solve(solve, residual, parameters...; jacobian = nothing, tolerance = 0.01)

Returns a copy of `x = solve(parameters...)`, which must be a root of `residual(x, parameters...)`. Its derivative is
that of the exact root. `solve` is not differentiated, so none of its iterations is taped. If it works in place and
returns its array, that array gets the derivative too. A derivative throws if it needs that of another float which `solve`
has overwritten. Both functions may also capture parameters. For a fixed point of `g`, the residual is `x -> g(x) - x`.

`x` is a real or complex number, or a tuple or an array of those, and the residual has as many entries.
`jacobian(x, parameters...)` may give the residual's derivative by `x`, as a number, a matrix, or any object with
methods of `\\` and `adjoint`. The default is a dense matrix from forward mode. A derivative throws if that is
singular, or if Newton's method would still move `x` by more than `tolerance * max(1, maximum(abs, x))`.

```julia
iterated(p) = foldl((x, _) -> p * cos(x), 1:100; init = 0.0)
fixed_point(p) = EnzymeRS.implicit_solve(iterated, (x, p) -> p * cos(x) - x, p)
gradient(Reverse, fixed_point, 1.0)  # -> (0.44161,)
```
"""
function implicit_solve(
    solve::S,
    residual::R,
    parameters::Vararg{Any, N};
    jacobian::J = nothing,
    tolerance::Real = 0.01,
) where {S, R, N, J}
    found, is_buffer = call_solver(solve, parameters...)
    root = exact_root(found, residual, jacobian, tolerance, parameters...)
    found isa StridedArray && is_buffer && copyto!(found, root)
    return root
end

"A copy of `found`, with the derivative of the exact root."
function exact_root(found, residual::R, jacobian::J, tolerance::Real, parameters::Vararg{Any, N}) where {R, J, N}
    entries = call_inactive(entries_of, found)
    root = with_entries(found, entries)
    # A solver may report failure by a NaN, at which the residual could throw.
    within_autodiff() && holds_floats(eltype(entries)) && all(isfinite, entries) || return root
    eltype(entries) <: FloatNumber || refuse_root(eltype(entries))
    equations = v -> matching(v, entries_of(residual(with_entries(found, v), parameters...)))
    values = equations(entries)
    any(varies, values) || return root
    given = jacobian === nothing ? nothing : call_declared_inactive(jacobian, root, parameters...)
    inverse = call_inactive(checked_inverse, equations, given, entries, values, tolerance)
    x = chord_step(entries, entries, inverse, values)
    for _ in 2:derivative_order()
        x = chord_step(entries, x, inverse, equations(x))
    end
    return with_entries(found, x)
end

varies(x::Float) = has_derivative(x)
varies(z::Complex) = has_derivative(real(z)) | has_derivative(imag(z))

"The entries of a root or a residual: a real float as it is, and anything else in a new vector."
entries_of(x::Real) = float(x)
entries_of(x::Complex) = [float(x)]
entries_of(x::Tuple{Vararg{Union{Real, Complex}}}) = collect(map(float, promote(x...)))

function entries_of(x::AbstractArray{<:Union{Real, Complex}})
    isconcretetype(eltype(x)) || return entries_of(Tuple(x))
    entries = Vector{float(eltype(x))}(undef, length(x))
    for (i, entry) in enumerate(x)
        entries[i] = entry
    end
    return entries
end

entries_of(x) = refuse_root(typeof(x))

refuse_root(T::Type) = refuse(
    "Return a real or complex float, or a tuple or an array of those.",
    "A root or a residual of `implicit_solve` holds a ",
    T,
    ".",
)

"A new value with the form of `x` and the given entries."
with_entries(::Number, entries) = entries[1]
with_entries(::NTuple{N, Any}, entries::Vector) where {N} = ntuple(i -> entries[i], Val(N))

function with_entries(x::AbstractArray, entries::Vector)
    # A static array is rebuilt by `map`, since `similar` would make it mutable.
    isbits(x) && return map((_, i) -> entries[i], x, LinearIndices(x))
    y = similar(x, eltype(entries))
    for (i, index) in enumerate(eachindex(y))
        y[index] = entries[i]
    end
    return y
end

"The entries of a residual, in the type of those of the `root`."
function matching(root::T, values) where {T}
    length(values) == length(root) ||
        refuse(
            "Return one equation for each unknown.",
            "The residual of `implicit_solve` has ",
            length(values),
            " entries for a root with ",
            length(root),
            ".",
        )
    return T <: Number ? T(values[1]) : values isa T ? values : update!((i, _) -> values[i], similar(root))
end

"`DivideByJacobian(factors, is_adjoint)(x)` sets `x` to `J \\ x` or `J' \\ x`, for the constant `J` that is sealed."
struct DivideByJacobian <: Routine
    factors::Sealed
    is_adjoint::Bool
end

EnzymeRules.mutates(::DivideByJacobian, _) = Val((1,))
needed_values(::DivideByJacobian, ::Tuple) = (false,)

@noinline function ((; factors, is_adjoint)::DivideByJacobian)(x::Vector)
    J, is_by_parts = factors.value
    y = is_by_parts ? reinterpret(real(eltype(x)), x) : x
    y .= (is_adjoint ? J' : J) \ collect(y)
    return nothing
end

push_tangents!(divide::DivideByJacobian, _, _, (dx,)) = divide(dx)
pull_adjoints!(divide::DivideByJacobian, _, _, (dx,)) = DivideByJacobian(divide.factors, !divide.is_adjoint)(dx)

newton_step(inverse::Float, value::Float) = inverse * value
newton_step(divide::DivideByJacobian, values::Vector) = (step = copy(values); divide(step); step)

"`root`, with the derivative of one step from `x`, at which the residual has these `values`."
chord_step(root::Float, x::Float, inverse::Float, value::Float) = graft(root, x - newton_step(inverse, value))

function chord_step(root::Vector, x::Vector, divide::DivideByJacobian, values::Vector)
    divide(values)
    return update!((i, _) -> graft_parts(root[i], x[i] - values[i]), values)
end

inverse_jacobian(::Any, slope, root::Float) = oftype(root, inv(only(slope)))

function inverse_jacobian(equations::F, ::Nothing, root::Float) where {F}
    return inv(API.autodiff(Forward, Const(equations), Duplicated, Duplicated(root, one(root)))[1])
end

function inverse_jacobian(::Any, J, ::Vector)
    # The factorisations of some structured types have no adjoint, and those types are quick to divide by as they are.
    is_structured = parentmodule(typeof(J)) === LinearAlgebra && !(J isa Union{DenseMatrixOrFlipped, DenseSymmetric})
    return DivideByJacobian(Sealed((J isa AbstractMatrix && !is_structured ? LinearAlgebra.lu(J) : J, false)), false)
end

# A complex residual need not be holomorphic, so it is differentiated by its real and imaginary parts.
function inverse_jacobian(equations::F, ::Nothing, root::Vector{T}) where {F, T}
    by_parts = x -> real_parts(equations(from_real_parts(T, x)))
    J = API.jacobian(Forward, by_parts, real_parts(root))[1]
    return DivideByJacobian(Sealed((LinearAlgebra.lu!(J), T <: Complex)), false)
end

real_parts(x::Vector{<:Real}) = x
real_parts(z::Vector{Complex{T}}) where {T} = T[
    isodd(i) ? real(z[cld(i, 2)]) : imag(z[i ÷ 2])
    for i in 1:(2 * length(z))
]
from_real_parts(::Type{<:Real}, x::Vector) = x
from_real_parts(::Type{T}, x::Vector) where {T <: Complex} = T[T(x[i], x[i + 1]) for i in 1:2:length(x)]

"The inverse of the Jacobian, if the implicit function theorem applies at `root`."
function checked_inverse(equations::F, given, root, values, tolerance::Real) where {F}
    inverse, distance = try
        found = inverse_jacobian(equations, given, root)
        found, LinearAlgebra.norm(newton_step(found, values), Inf)
    catch e
        e isa Union{LinearAlgebra.SingularException, LinearAlgebra.ZeroPivotException} ? refuse_singular() : rethrow()
    end
    isfinite(distance) || refuse_singular()
    distance <= tolerance * max(1, LinearAlgebra.norm(root, Inf)) ||
        refuse(
            "Solve more accurately, or raise `tolerance`. The residual for a fixed point of `g` is `x -> g(x) - x`.",
            "The solver's result is not a root of the residual: Newton's method would move it by ",
            distance,
            ".",
        )
    return inverse
end

refuse_singular() = refuse(
    "Move away from the multiple root, or remove dependent equations.",
    "The residual's Jacobian is singular or not finite at the root, which therefore has no derivative.",
)

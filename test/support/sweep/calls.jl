# Makes a function into calls: one for each method that takes floats, as a scalar function of them.

"`f` of what `builders` make, with `dims = 1` if `Dims`. With `Mutates`, its arguments count as results."
struct Program{F, Builders, Dims, Mutates} <: Function
    f::F
    builders::Builders
end

function (program::Program{F, B, Dims, Mutates})(x::Vector) where {F, B, Dims, Mutates}
    builders = program.builders
    args = ntuple(i -> builders[i](x[i]), Val(length(builders)))
    result = Dims ? program.f(args...; dims = 1) : program.f(args...)
    return Mutates ? weigh(result, 1) + weigh(args, 2) : weigh(result, 1)
end

"A sum of the numbers in a result, each with a weight of its own."
weigh(x::Real, k::Int) = (1 + (k * 37 % 17) / 8) * Float64(x)
# Integers are constants, however closely their ratio follows a float.
weigh(::Rational, ::Int) = 0.0
weigh(z::Complex, k::Int) = weigh(real(z), k) + weigh(imag(z), k + 5)
weigh(::Tuple{}, ::Int) = 0.0
weigh(t::Tuple, k::Int) = weigh(t[1], 3k) + weigh(Base.tail(t), k + 1)
weigh(t::Union{NamedTuple, Pair}, k::Int) = weigh(Tuple(t), k)
weigh(J::UniformScaling, k::Int) = weigh(J.λ, k)
weigh(Q::LinearAlgebra.AbstractQ, k::Int) = weigh(Matrix(Q), k)
weigh(F::Union{LU, Cholesky, LinearAlgebra.QRCompactWY}, k::Int) = weigh(first(F), k)
weigh(F::BunchKaufman, k::Int) = weigh(F.D, k)
# The signs of computed vectors jump.
weigh(F::Union{Eigen, GeneralizedEigen}, k::Int) = weigh((F.values, abs2.(F.vectors)), k)
weigh(F::SVD, k::Int) = weigh((F.S, abs2.(F.U)), k)
weigh(F::Factorization, k::Int) = weigh(getfield(F, 1), k)
weigh(_, ::Int) = 0.0

const Collection = Union{
    AbstractArray,
    AbstractDict,
    Base.Generator,
    Base.SkipMissing,
    Iterators.Enumerate,
    Iterators.Zip,
}

# Each item adds one, so that a zero that comes or goes shows as a jump.
function weigh(items::Collection, k::Int)
    total = 0.0
    for item in items
        total += 1 + weigh(item, k += 1)
    end
    return total
end

# The order of a set depends on the bits of its members.
weigh(items::AbstractSet, k::Int) = sum(item -> 1 + weigh(item, k), items; init = 0.0)

"Functions that leave their arguments in no defined state."
const DESTROYS = ("eigen!", "eigvals!", "svd!", "svdvals!")

struct Call
    name::String
    program::Program
    kinds::Vector{Kind}
end

function Call((; name, f)::Subject, kinds::Vector{Kind}, has_dims::Bool)
    builders = Tuple(kind.build for kind in kinds)
    text = string(name, '(', join((kind.name for kind in kinds), ", "), has_dims ? "; dims)" : ")")
    P = Program{typeof(f), typeof(builders), has_dims, endswith(name, '!') && name ∉ DESTROYS}
    return Call(text, P(f, builders), kinds)
end

"The value at `x`, or `nothing` if there is none. Each evaluation draws the same random numbers."
function value_at(call::Call, x::Vector{Vector{Float64}})
    Random.seed!(1)
    y = try
        call.program(x)
    catch failure
        failure isa InterruptException && rethrow()
        return nothing
    end
    return isfinite(y) ? y : nothing
end

"Whether the function takes these arguments at one of their first points. This compiles no `Program`."
function accepts(subject::Subject, kinds::Vector{Kind}, has_dims::Bool)
    return any(1:3) do k
        args = Any[kind.build(last(kind.points[min(k, end)])) for kind in kinds]
        try
            has_dims ? Core.kwcall((; dims = 1), subject.f, args...) : subject.f(args...)
            return true
        catch failure
            failure isa InterruptException && rethrow()
            return false
        end
    end
end

rank_of(kinds::Vector{Kind}) = sum(kind -> findfirst(==(kind), KINDS), kinds; init = 0)

"The lists of kinds that reach `method` and hold a float, the plainest first."
function candidates(subject::Subject, method::Method)
    signature = Base.unwrap_unionall(method.sig)::DataType
    parameters = Any[signature.parameters[2:end]...]
    isempty(parameters) && return Vector{Kind}[]
    if Base.isvarargtype(parameters[end])
        repeated = Base.unwrapva(pop!(parameters))
        append!(parameters, fill(repeated, max(1, 2 - length(parameters))))
    end
    choices = map(parameters) do parameter
        T = Base.rewrap_unionall(parameter, method.sig)
        fitting = filter(kind -> kind.type <: T, Any <: T ? PLAIN : KINDS)
        return first(fitting, length(parameters) > 3 ? 3 : 6)
    end
    lists = [Kind[kinds...] for kinds in Iterators.take(Iterators.product(choices...), 500)]
    filter!(lists) do kinds
        call = Tuple{typeof(subject.f), Any[kind.type for kind in kinds]...}
        all(is_constant, kinds) && return false
        return call <: method.sig && Base._which(call; raise = false) !== nothing && which(call) === method
    end
    return sort!(lists; by = rank_of)
end

"How many lists of arguments are tried on a method. Each costs a compilation."
const ATTEMPTS = 12

"A method for any array may call one for a matrix or a sparse array, which is not exported."
const VARIATIONS = (VECTOR => MATRIX, MATRIX => SPARSE, VECTOR => SPARSE_VECTOR)

"A call of each method that takes floats, with the plainest arguments that it accepts, and their variations."
function calls_of(subject::Subject)
    calls = Call[]
    for method in callable_methods(subject)
        tried = first(candidates(subject, method), ATTEMPTS)
        for has_dims in (:dims in Base.kwarg_decl(method) ? (false, true) : (false,))
            # `dims` says more of a matrix than of a vector.
            has_dims && sort!(tried; by = kinds -> MATRIX ∉ kinds)
            k = findfirst(kinds -> accepts(subject, kinds, has_dims), tried)
            k === nothing && continue
            varied = [replace(tried[k], variation) for variation in VARIATIONS]
            for kinds in unique([[tried[k]]; varied])
                accepts(subject, kinds, has_dims) && push!(calls, Call(subject, kinds, has_dims))
            end
        end
    end
    return sort!(unique!(call -> call.name, calls); by = call -> (rank_of(call.kinds), call.name))
end

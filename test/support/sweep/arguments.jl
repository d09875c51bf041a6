# The kinds of argument that the sweep passes, and the points at which it tries each.

"""
`build` makes an argument from a vector of floats. `points` are such vectors, of which the first is
generic. A constant has one empty point.
"""
struct Kind
    name::String
    build::Function
    points::Vector{Pair{String, Vector{Float64}}}
    type::Type
end

function Kind(name::String, build::Function, points::Vector)
    return Kind(name, build, points, typeof(build(last(points[1]))))
end

constant(name::String, build::Function) = Kind(name, build, ["" => Float64[]])
is_constant(kind::Kind) = isempty(last(kind.points[1]))

const SCALARS = [string(v) => [v] for v in (0.63, 1.7, -0.4, 0.0, 1.0, -1.0, 2.0, 0.5)]
const COMPLEXES = [
    "generic" => [0.63, 0.41],
    "real" => [0.63, 0.0],
    "imaginary" => [0.0, 0.41],
    "0" => [0.0, 0.0],
    "1" => [1.0, 0.0],
    "1 + im" => [1.0, 1.0],
]
const VECTORS = [
    "generic" => [0.63, 0.21, 0.87],
    "above one" => [1.3, 2.1, 1.6],
    "zeros" => zeros(3),
    "ones" => ones(3),
    "two equal" => [0.63, 0.63, -0.3],
    "one zero" => [0.4, 0.0, 0.9],
]
const GENERIC = [0.71 0.13 -0.08; 0.19 0.53 0.11; 0.05 -0.07 0.37]
const MATRICES = [
    "generic" => GENERIC,
    "symmetric" => (GENERIC + GENERIC') / 2,
    "upper" => triu(GENERIC),
    "diagonal" => diagm(diag(GENERIC)),
    "identity" => Matrix(1.0I, 3, 3),
    "zeros" => zeros(3, 3),
    "ones" => ones(3, 3),
]

"The entries of `MATRICES` at these linear indices."
entries(places) = [name => A[places] for (name, A) in MATRICES]

square(v::Vector{Float64}) = reshape(copy(v), 3, 3)

function compressed(v::Vector{Float64})
    return SparseMatrixCSC(3, 3, [1, 3, 6, 8], [1, 2, 1, 2, 3, 2, 3], copy(v))
end

const SCALAR = Kind("x", v -> v[1], SCALARS)
const VECTOR = Kind("v", copy, VECTORS)
const MATRIX = Kind("A", square, entries(1:9))
const SPARSE = Kind("sparse", compressed, entries([1, 2, 4, 5, 6, 8, 9]))
const SPARSE_VECTOR = Kind("sparsevec", v -> SparseVector(3, [1, 2, 3], copy(v)), VECTORS)

"What a parameter without a type may get."
const PLAIN = [VECTOR, SCALAR, MATRIX, constant("sin", _ -> sin), constant("*", _ -> *), constant("2", _ -> 2)]

"In order of preference."
const KINDS = [
    PLAIN
    Kind("z", v -> complex(v[1], v[2]), COMPLEXES)
    Kind("tuple", v -> (v[1], v[2], v[3]), VECTORS)
    Kind("range", v -> range(v[1], v[3], 3), VECTORS)
    SPARSE
    SPARSE_VECTOR
    Kind("Symmetric", v -> Symmetric(square(v)), entries(1:9))
    Kind("Hermitian", v -> Hermitian(square(v)), entries(1:9))
    Kind("Diagonal", v -> Diagonal(copy(v)), VECTORS)
    Kind("UpperTriangular", v -> UpperTriangular(square(v)), entries(1:9))
    Kind("Tridiagonal", v -> Tridiagonal(v[1:2], v[3:5], v[6:7]), entries([2, 6, 1, 5, 9, 4, 8]))
    Kind("SymTridiagonal", v -> SymTridiagonal(v[1:3], v[4:5]), entries([1, 5, 9, 4, 8]))
    Kind("Bidiagonal", v -> Bidiagonal(v[1:3], v[4:5], :U), entries([1, 5, 9, 4, 8]))
    Kind("xI", v -> v[1] * I, SCALARS)
    Kind("lu", v -> lu(square(v)), entries(1:9))
    Kind("cholesky", v -> cholesky(Symmetric(square(v))), entries(1:9))
    constant("rng", _ -> Xoshiro(1))
    constant("[2, 3, 1]", _ -> [2, 3, 1])
    constant("(3, 3)", _ -> (3, 3));
]

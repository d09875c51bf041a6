# The carrier of each kind of factorisation: the vector that holds the derivatives of the matrix that was factorised.

# UMFPACK keeps a copy of the entries, which can carry their derivatives.

function matrix_of(F::UmfpackLU)
    return SparseMatrixCSC(
        F.m,
        F.n,
        F.colptr .+ one(eltype(F.colptr)),
        F.rowval .+ one(eltype(F.rowval)),
        copy(F.nzval),
    )
end

# A solve overwrites these, and the first has its run time.
Checkpoints.skip_scratch!(seen::IdSet{Any}, F::UmfpackLU) = push!(seen, F.info, F.workspace.Wi, F.workspace.W)

"A `Divisor` for the factors that `F` has at this point. If `lu!` replaces them before a use, they are recomputed."
function current_factors(F::UmfpackLU)
    A, numeric = matrix_of(F), F.numeric
    return Divisor(() -> F.numeric === numeric ? F : lu(A))
end

"Gives each entry of `carrier` the derivative of the same entry of `entries`, and leaves its value unchanged."
function carry!(carrier::Vector{T}, entries::Vector) where {T}
    for k in eachindex(carrier)
        carrier[k] = graft_parts(carrier[k], T(entries[k]))
    end
    return nothing
end

"Gives the factorisation `F` the derivatives of the matrix that it was made from."
function carrying(F::UmfpackLU, A::SparseMatrixCSC)
    carry!(F.nzval, nonzeros(A))
    return F
end

function factor_lu(options::NamedTuple, A::SparseMatrixCSC)
    return carrying(call_inactive(Core.kwcall, options, lu, A), A)
end

const Double = Union{Float64, ComplexF64}

overlay(::typeof(lu), A::Stored{<:Double}) = factor_lu((; check = true), A)
overlay(::typeof(Core.kwcall), options::NamedTuple, ::typeof(lu), A::Stored{<:Double}) = factor_lu(options, A)

# `lu!(F, A)` copies the entries, and then calls this.
overlay(::typeof(Core.kwcall), options::NamedTuple, f::typeof(lu!), F::UmfpackLU) = (
    call_inactive(Core.kwcall, options, f, F);
    F
)
overlay(f::typeof(lu!), F::UmfpackLU) = (call_inactive(f, F); F)

"What a `Solve` needs of a factorisation: its sealed `Divisor`, its `Pattern` and its carrier."
function parts(F::UmfpackLU)
    return Factorise(current_factors)(F), Factorise(Pattern ∘ matrix_of)(F).value::Pattern, F.nzval
end

# CHOLMOD's factor is only a pointer, so its carrier is kept in a table.

"The carrier and the pattern of the CHOLMOD factor `owner`, which is held weakly so that it can be freed."
mutable struct Record
    const owner::WeakRef
    const pattern::Pattern
    const carrier::Vector
    # A copy of the factors for the reverse sweep, made just before `cholesky!` or `ldlt!` overwrites them.
    retired::Union{Nothing, Factor}
end

const RECORDS = Dict{UInt, Record}()
const RECORDS_LOCK = ReentrantLock()

function new_record!(F::Factor, pattern::Pattern, carrier::Vector)
    return @lock RECORDS_LOCK begin
        ispow2(length(RECORDS)) && filter!(pair -> pair.second.owner.value !== nothing, RECORDS)
        RECORDS[objectid(F)] = Record(WeakRef(F), pattern, carrier, nothing)
    end
end

function record_of(F::Factor{T}) where {T}
    record = @lock RECORDS_LOCK get(RECORDS, objectid(F), nothing)
    record !== nothing && record.owner.value === F && return record
    return new_record!(F, Pattern([1], Int[]), T[])
end

for T in (Float32, Float64, ComplexF32, ComplexF64)
    @eval anchor(::Type{$T}) = $(T[])
end

stored_carrier(F::Factor{T}) where {T} = record_of(F).carrier::Vector{T}

# The condition is always false, but the core cannot see that. So its alias analysis takes every carrier to alias
# `anchor(T)`, and thereby every other carrier. Without that it would not know that a solve may read the derivatives
# which a factorisation has written in another function.
function carrier_of(F::Factor{T}) where {T}
    return ifelse(call_inactive(isnothing, Base.inferencebarrier(F))::Bool, anchor(T), call_inactive(stored_carrier, F))
end

function current_factors(F::Factor)
    record = record_of(F)
    return Divisor(() -> something(record.retired, F))
end

stored_pattern(F::Factor) = record_of(F).pattern
parts(F::Factor) = (Factorise(current_factors)(F), call_inactive(stored_pattern, F), carrier_of(F))

retire!(F::Factor) = (record_of(F).retired = copy(F); nothing)
register!(F::Factor{T}, A::SparseMatrixCSC) where {T} = (new_record!(F, Pattern(A), Vector{T}(nonzeros(A))); nothing)

const ACTIVE_SHIFT = Undefined(
    "The `shift` of a sparse factorisation is active.",
    "Add a multiple of `I` to the matrix instead.",
)

function factor_symmetric(f::G, options::NamedTuple, given::SparseMatrix, target::Factor...) where {G}
    foreach(F -> call_inactive(retire!, F), target)
    F = call_inactive(Core.kwcall, options, f, target..., given)
    haskey(options, :shift) && ACTIVE_SHIFT(nothing, [float(options.shift)])
    return carrying(F, whole(given))
end

function carrying(F::Factor, A::SparseMatrixCSC)
    call_inactive(register!, F, A)
    carry!(carrier_of(F), nonzeros(A))
    return F
end

const Factorises = Union{typeof(cholesky), typeof(ldlt)}
const Refactorises = Union{typeof(cholesky!), typeof(ldlt!)}
const SelfAdjoint = Union{Stored{<:BlasFloat}, HermOrSym{<:BlasFloat, <:Stored}}

overlay(f::Factorises, A::SelfAdjoint) = factor_symmetric(f, (; check = true), A)
overlay(f::Refactorises, F::Factor, A::SelfAdjoint) = factor_symmetric(f, (; check = true), A, F)
overlay(::typeof(Core.kwcall), options::NamedTuple, f::Factorises, A::SelfAdjoint) = factor_symmetric(f, options, A)

function overlay(::typeof(Core.kwcall), options::NamedTuple, f::Refactorises, F::Factor, A::SelfAdjoint)
    return factor_symmetric(f, options, A, F)
end

is_factorised_as_hermitian(A::SparseMatrixCSC) = ishermitian(A) && !istriu(A)

# `factorize` would read one triangle of a matrix that happens to be Hermitian.
function overlay(f::typeof(factorize), A::Stored{<:Double})
    call_inactive(is_factorised_as_hermitian, A) || return original(f, A)
    return carrying(call_inactive(f, A), A)
end

# Reads and changes the floats of any value as one list.

"Types that leave one triangle of their matrix undefined."
const HalfStored = Union{LinearAlgebra.UpperOrLowerTriangular, Symmetric, Hermitian, LinearAlgebra.Cholesky}

stored_half(x::LinearAlgebra.UpperOrLowerTriangular) = (x.data, LinearAlgebra.uplo_char(x))
stored_half(x::Union{Symmetric, Hermitian}) = (x.data, x.uplo)
stored_half(x::LinearAlgebra.Cholesky) = (x.factors, x.uplo)

"A visitor that calls `new` on each float. If `Writes`, the float is replaced by what `new` returns."
struct EachFloat{Writes} <: Visitor
    new::Any
    seen::IdSet{Any}
end

scope(::EachFloat{Writes}) where {Writes} = Scope(; everything = true, rewrites = Writes)

# A box may be shared, so it is copied before it is written.
Base.@nospecializeinfer function reach(
    each::EachFloat{true},
    state::Walk,
    @nospecialize(x),
    @nospecialize(dx),
    shape::Outline,
)
    shape.holds_floats && !(ismutable(x) && in!(x, each.seen)) || return x
    object = ismutable(x) ? x : shallow_copy(x)
    schedule_visit!(state, object, object, shape)
    return object
end

Base.@nospecializeinfer function visit(each::EachFloat{Writes}, @nospecialize(x), @nospecialize(dx)) where {Writes}
    outline(x).holds_floats && !is_inactive(typeof(x)) || return false
    # Inference must not learn the type, or the box could be replaced by a copy.
    if Base.inferencebarrier(x) isa Float
        replaced = oftype(x, each.new(x))
        Writes && transfer_floats!(x, replaced)
    elseif x isa HalfStored && stored_half(x)[1] isa Matrix
        A, uplo = stored_half(x)
        in!(A, each.seen) && return false
        for j in axes(A, 2), i in (uplo == 'U' ? (1:j) : (j:size(A, 1)))
            A[i, j] = walk_object(each, A[i, j]; each.seen)
        end
        return false
    end
    return true
end

"Replaces each float by `new(float)`, in place in what is mutable. Each object is visited once."
function replace_floats!(@nospecialize(new), @nospecialize(x), seen::IdSet{Any} = IdSet{Any}())
    return walk_object(EachFloat{true}(new, seen), x; seen)
end

function floats_of(@nospecialize(x), seen::IdSet{Any} = IdSet{Any}())
    floats = Float64[]
    walk_object(EachFloat{false}(float -> (push!(floats, float); float), seen), x; seen)
    return floats
end

function add_floats!(@nospecialize(x), floats::Vector{Float64}, seen::IdSet{Any} = IdSet{Any}())
    # Writing would replace the boxes in `x`, which must stay the same objects between two sweeps.
    all(iszero, floats) && return (floats_of(x, seen); x)
    remaining = reverse(floats)
    return replace_floats!(float -> float + pop!(remaining), x, seen)
end

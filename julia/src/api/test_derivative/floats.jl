# Reads and changes the floats of any value as one list.

"Types that leave one triangle of their matrix undefined."
const HalfStored = Union{LinearAlgebra.UpperOrLowerTriangular, Symmetric, Hermitian, LinearAlgebra.Cholesky}

stored_half(x::LinearAlgebra.UpperOrLowerTriangular) = (x.data, LinearAlgebra.uplo_char(x))
stored_half(x::Union{Symmetric, Hermitian}) = (x.data, x.uplo)
stored_half(x::LinearAlgebra.Cholesky) = (x.factors, x.uplo)

"Replaces each float by `new(float)`, in place in what is mutable. Each object is visited once."
Base.@nospecializeinfer function replace_floats!(@nospecialize(new), @nospecialize(x), seen::IdSet{Any} = IdSet{Any}())
    x isa Float && return oftype(x, new(x))
    holds_floats(typeof(x)) && !is_inactive(typeof(x)) || return x
    ismutable(x) && (x in seen ? (return x) : push!(seen, x))
    if x isa HalfStored && stored_half(x)[1] isa Matrix
        A, uplo = stored_half(x)
        A in seen && return x
        push!(seen, A)
        for j in axes(A, 2), i in (uplo == 'U' ? (1:j) : (j:size(A, 1)))
            A[i, j] = replace_floats!(new, A[i, j], seen)
        end
        return x
    elseif x isa Union{Storage, Dict}
        for i in (x isa Dict ? collect(keys(x)) : eachindex(x))
            x isa Dict || isassigned(x, i) || continue
            replaced = replace_floats!(new, x[i], seen)
            replaced === x[i] || (x[i] = replaced)
        end
        return x
    end
    result = ismutable(x) ? x : shallow_copy(x)
    for i in 1:nfields(x)
        isdefined(x, i) || continue
        replaced = replace_floats!(new, getfield(x, i), seen)
        replaced === getfield(x, i) || raw_setfield!(result, i, replaced)
    end
    return result
end

function floats_of(@nospecialize(x), seen::IdSet{Any} = IdSet{Any}())
    floats = Float64[]
    replace_floats!(float -> (push!(floats, float); float), x, seen)
    return floats
end

function add_floats!(@nospecialize(x), floats::Vector{Float64}, seen::IdSet{Any} = IdSet{Any}())
    remaining = reverse(floats)
    return replace_floats!(float -> float + pop!(remaining), x, seen)
end

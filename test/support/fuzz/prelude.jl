# The types and functions that random programs use, for a number type `R`.

using LinearAlgebra: dot

export R, Cell, Failure, Holder, Padded, Single, as_float, dot, hide, narrow, weigh

struct Padded
    flag::Bool
    wide::R
    tag::Int16
    count::Int
end

"Its float shares a word with an integer."
struct Single
    tag::Int8
    small::Narrow
    wide::R
end

mutable struct Cell
    tag::Int8
    value::R
    items::Vector{R}
    inner::Padded
    maybe::Union{Nothing, R}
    next::Union{Nothing, Cell}
end

mutable struct Holder
    content::Any
end

struct Failure <: Exception
    value::R
end

hide(x) = Base.inferencebarrier(x)

@inline as_float(member, ::Type{Other}) where {Other} = member isa R ?
    member :
    as_float(member::Other)
as_float(::Union{Nothing, Missing}) = R(0.2)
as_float(i::Int) = R(i) / 9
as_float(p::Padded) = p.wide
as_float(v::Union{Vector, Tuple}) = v[1] * v[2]

function weigh(v)
    total = zero(R)
    for i in eachindex(v)
        total += v[i] / (i + 1)
    end
    return total
end

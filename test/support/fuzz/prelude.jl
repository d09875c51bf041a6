# The types and functions that random programs use, for a number type `R`.

using LinearAlgebra: dot

export R, Cell, Disc, Failure, Holder, Memo, Padded, Shape, Single, Strip, Walk
export area, as_float, blend, callback, dot, hide, narrow, weigh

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

abstract type Shape end

struct Disc <: Shape
    radius::R
end

struct Strip <: Shape
    widths::Vector{R}
    position::Int8
end

area(disc::Disc) = disc.radius^2
area(strip::Strip) = strip.widths[strip.position] * strip.widths[1]

"An iterator with a float in its state."
struct Walk
    start::R
    steps::Int
end

function Base.iterate(walk::Walk, (position, step) = (walk.start, 1))
    return step > walk.steps ? nothing : (position, (sin(position), step + 1))
end

"A cache for the keys from 1 to `n`."
struct Memo
    values::Vector{Union{Nothing, R}}
    Memo(n::Int) = new(Vector{Union{Nothing, R}}(nothing, n))
end

function Base.get!(compute::F, memo::Memo, key::Int) where {F}
    return @something memo.values[key] (memo.values[key] = compute())
end

blend(t; weight = R(0.5), offset = 0.1) = weight * t + offset

hide(x) = Base.inferencebarrier(x)

@inline as_float(member, ::Type{Other}) where {Other} = member isa R ? member : as_float(member::Other)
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

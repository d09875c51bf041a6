# Functions of Base that put floats in order.
#
# Where elements are equal, a sort must rank them as `maximum` and `minimum` do. The core finds a ranking in a loop that
# compares each element with an earlier one (`analysis/ties.rs`). Base's sorts compare integers, or are not
# differentiated at all, so their overlays start with such a loop. The default sort of floats can move equal ones in
# any order, so it asks the core for the ranking instead.

"Whether `v` is sure to be sorted already. Zeros are not, since they are sorted by their signs."
function is_in_order(v::AbstractVector, ordering::Base.Order.DirectOrdering)
    is_rising = ordering === Base.Order.Forward
    earlier = convert(eltype(v), is_rising ? -Inf : Inf)
    for i in eachindex(v)
        later = @inbounds v[i]
        (is_rising ? later >= earlier : later <= earlier) && !iszero(cut(later)) || return false
        earlier = later
    end
    return true
end

is_in_order(::AbstractVector, ::Base.Ordering) = false

"Like `is_in_order`, for elements that all differ. It ranks nothing."
function is_in_strict_order(v::Vector, ordering::Base.Order.DirectOrdering)
    sign = ordering === Base.Order.Forward ? 1 : -1
    return all(i -> sign * cut(v[i]) > sign * cut(v[i - 1]), 2:length(v))
end

is_in_strict_order(v::Vector, ordering::Base.Ordering) = false

"The permutation that sorts `v`, with equal elements as the rest of the program ranks them."
function sorting_order(v::Vector, ordering::Base.Order.DirectOrdering)
    is_stable = ranks_first_higher(v[1]) == (ordering === Base.Order.Reverse)
    opposite = ordering === Base.Order.Forward ? Base.Order.Reverse : Base.Order.Forward
    return is_stable ? sortperm(v; order = ordering) : reverse!(sortperm(v; order = opposite))
end

sorting_order(v::Vector, ordering::Base.Ordering) = sortperm(v; order = ordering)

"A value that `_sort!` could return. Its callers may pass it on as working space."
function unused_scratch(v::AbstractVector{T}, algorithm, ordering, options) where {T}
    R = Base.promote_op(Compat._sort!, map(typeof, (v, algorithm, ordering, options))...)
    scratch = get(options, :scratch, nothing)
    scratch isa R && return scratch
    return Vector{T} <: R ? T[] : Compat.uinttype(T)[]
end

# Base sorts floats as integers. Here its own code finds the order, and only the moves are
# differentiated. Both default algorithms are stable, so the result is the same.
function overlay(
    ::typeof(Compat._sort!),
    v::AbstractVector{<:Float},
    algorithm::Union{Compat.DefaultStable, Compat.DefaultUnstable},
    ordering::Base.Ordering,
    options,
)
    first, last = get(options, :lo, firstindex(v)), get(options, :hi, lastindex(v))
    unsorted = eltype(v)[v[i] for i in first:last]
    is_in_strict_order(unsorted, ordering) && return unused_scratch(v, algorithm, ordering, options)
    order = sorting_order(unsorted, ordering)
    for i in eachindex(order)
        v[first + i - 1] = unsorted[order[i]]
    end
    return unused_scratch(v, algorithm, ordering, options)
end

function overlay(
    ::typeof(Compat._sort!),
    v::AbstractVector{<:Float},
    algorithm::Compat.IEEEFloatOptimization,
    ordering::Base.Ordering,
    options,
)
    first, last = get(options, :lo, firstindex(v)), get(options, :hi, lastindex(v))
    is_in_order(view(v, first:last), ordering) || Compat._sort!(v, algorithm.next, ordering, options)
    return unused_scratch(v, algorithm, ordering, options)
end

function ranks(v::Vector, order::Base.Ordering)
    return is_in_order(v, order) ? collect(eachindex(v)) : call_inactive(Core.kwcall, (; order), sortperm, v)
end

# The front end prefers these two to the entry that says that `sortperm` is inactive.
overlay(::typeof(sortperm), v::Vector{<:Float}) = ranks(v, Base.Order.Forward)

function overlay(::typeof(Core.kwcall), options::@NamedTuple{rev::Bool}, ::typeof(sortperm), v::Vector{<:Float})
    return options.rev ? ranks(v, Base.Order.Reverse) : ranks(v, Base.Order.Forward)
end

# Finds memory with floats that two values share. A write through one value is then seen through the other, and its
# derivative is right only if their shadows share memory in the same places.

"Calls `f(part, shadow)` on each mutable object with floats, and on each view of plain floats."
struct EachPart{F} <: Visitor
    f::F
end

function visit(each::EachPart, x, dx)
    is_view = x isa SubArray && is_flat(eltype(x))
    (is_view || ismutable(x) && !(x isa Core.SimpleVector)) && each.f(x, dx)
    return !is_view
end

const Elements = Union{Storage, SubArray}

shares_memory(a, b) = a === b
shares_memory(a::Elements, b::Elements) = a === b || Base.mightalias(a, b)

"Hash keys for a part. Two parts that share memory have at least one key in common."
memory_keys(part::Elements) = isempty(part) ? (objectid(part),) : Base.dataids(part)
memory_keys(part) = (objectid(part),)

"Whether the type bounds the number of parts, so that comparing all pairs is cheap."
@generated has_few_parts(::T) where {T} = find_flat_arrays!(Any[], T, :x)

"Whether `each_overlap` allocates nothing."
@inline is_unrolled(x::X, y::Y) where {X, Y} = is_tree(X) && is_tree(Y) && (has_few_parts(x) || has_few_parts(y))

"Calls `f(a, da, db)` for each part `a` of `x` and `b` of `y` that share memory, with their shadows."
@inline function each_overlap(f::F, x::X, dx::X, y::Y, dy::Y) where {F, X, Y}
    is_unrolled(x, y) && return walk(EachPart(AgainstAll(f, y, dy)), x, dx)
    parts = Dict{UInt, Vector{Pair{Any, Any}}}()
    function remember(a, da)
        for key in memory_keys(a)
            push!(get!(Vector{Pair{Any, Any}}, parts, key), a => da)
        end
        return nothing
    end
    function compare(b, db)
        for key in memory_keys(b), (a, da) in get(parts, key, ())
            shares_memory(a, b) && f(a, da, db)
        end
        return nothing
    end
    walk(EachPart(remember), x, dx)
    return walk(EachPart(compare), y, dy)
end

struct AgainstAll{F, Y}
    f::F
    y::Y
    dy::Y
end

function ((; f, y, dy)::AgainstAll)(a, da)
    return walk(EachPart((b, db) -> shares_memory(a, b) && f(a, da, db)), y, dy)
end

"Counts the parts of a value, until there are too many to compare with others on each call."
mutable struct PartBudget <: Visitor
    left::Int
end

Base.@nospecializeinfer function visit(budget::PartBudget, @nospecialize(x), @nospecialize(dx))
    shape = outline(x)
    is_list = (shape.kind === ARRAY || shape.kind === MEMORY) && shape.slots[1].varies_floats
    return (budget.left -= is_list ? length(x)::Int : 1) >= 0
end

"Whether a value of type `T` may reach an array of objects."
Base.@assume_effects :foldable function may_reach_lists(@nospecialize(T))::Bool
    return may_reach(S -> S <: Storage && !is_flat(eltype(S)), T)
end

function has_many_parts(x::T) where {T}
    is_tree(T) && !may_reach_lists(T) && return false
    budget = PartBudget(256)
    walk_object(budget, x)
    return budget.left < 0
end

"Whether `each_overlap` allocates nothing, and takes a time that does not grow with `y`."
@inline is_quick_to_compare(x, y::Y) where {Y} = is_unrolled(x, y) && !may_reach_lists(Y)

function overlaps(x, y)
    found = Ref(false)
    each_overlap((_, _, _) -> found[] = true, x, x, y, y)
    return found[]
end

"Calls `f(part)` on each part that two active arguments share although their shadows do not."
@inline function each_hidden_alias(f::F, x, dxs::Tuple, y, dys::Tuple) where {F}
    foreach(dxs, dys) do dx, dy
        each_overlap((a, da, db) -> shares_memory(da, db) || f(a), x, dx, y, dy)
    end
    return nothing
end

"Calls `f(part)` on each part that two values share, where one of them has no shadow."
@inline function each_hidden_alias(f::F, x, y) where {F}
    return each_overlap((a, _, _) -> f(a), x, x, y, y)
end

"Parts that two values share, each with a copy. After the call, the copies show whether it has written to them."
struct Watched
    parts::Vector{Pair{Any, Any}}
    # How many of the parts were added by enclosing calls, which check those themselves.
    outer::Int
end

Watched(parts::Vector{Pair{Any, Any}}) = Watched(parts, length(parts))

(watched::Watched)(part) = push!(watched.parts, with_copy(part))

with_copy(part) = Pair{Any, Any}(part, part isa Elements ? copy(part) : saved_contents(part))

function is_unchanged(part::Elements, before)
    is_same(i, j) = isassigned(part, i) ? isassigned(before, j) && part[i] === before[j] : true
    return size(part) == size(before) && all(splat(is_same), zip(LinearIndices(part), LinearIndices(before)))
end

function is_unchanged(part, before)
    is_same(i) = !isdefined(part, i) ||
        !holds_floats(fieldtype(typeof(part), i)) ||
        isdefined(before, i) && getfield(part, i) === getfield(before, i)
    return all(is_same, 1:nfields(part))
end

"""
If `x` is watched, a new `Array` over the same elements, and otherwise `x` itself. The function may resize `x` through
its other name, which has no shadow. With a header of its own, the argument keeps the size of its shadow until
`check_unchanged` reports the change.
"""
function own_header(watched::Watched, x::A)::A where {A <: Array}
    any(i -> first(watched.parts[i]) === x, (watched.outer + 1):length(watched.parts)) || return x
    twin = Compat.wrap(Array, x.ref, size(x))
    watched(twin)
    return twin
end

"Throws if a watched part has changed, after restoring its contents."
function check_unchanged(watched::Watched)
    changed = nothing
    while length(watched.parts) > watched.outer
        part, before = pop!(watched.parts)
        is_unchanged(part, before) && continue
        changed = part
        if !(part isa Elements)
            copy_contents!(part, before)
        else
            part isa Vector ? copy!(part, before) : copyto!(part, before)
        end
    end
    return changed === nothing ? nothing : refuse_overlap(changed)
end

@noinline function refuse_overlap(@nospecialize(part))
    return refuse(
        "Pass a copy, or pass both in one tuple, whose shadow from `make_zero` shares memory in the same way.",
        "An argument shares memory with another, with the function or with a global, in a ",
        typeof(part),
        " that the function may write to.",
    )
end

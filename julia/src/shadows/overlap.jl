# Finds float memory that two values share. A derivative follows a write from one to the other
# only if their shadows share memory in the same places.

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

"Parts that share memory have a key in common."
memory_keys(part::Elements) = isempty(part) ? (objectid(part),) : Base.dataids(part)
memory_keys(part) = (objectid(part),)

"Whether the type alone bounds the number of parts."
@generated has_few_parts(::T) where {T} = find_flat_arrays!(Any[], T, :x)

"Calls `f(da, db)` on the shadows of each part of `x` and each part of `y` that share memory."
@inline function each_overlap(f::F, x::X, dx::X, y::Y, dy::Y) where {F, X, Y}
    if is_tree(X) && is_tree(Y) && (has_few_parts(x) || has_few_parts(y))
        return walk(EachPart(AgainstAll(f, y, dy)), x, dx)
    end
    parts = Dict{UInt, Vector{Pair{Any, Any}}}()
    function remember(a, da)
        for key in memory_keys(a)
            push!(get!(Vector{Pair{Any, Any}}, parts, key), a => da)
        end
        return nothing
    end
    function compare(b, db)
        for key in memory_keys(b), (a, da) in get(parts, key, ())
            shares_memory(a, b) && f(da, db)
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
    return walk(EachPart((b, db) -> shares_memory(a, b) && f(da, db)), y, dy)
end

"Throws if the function may write to memory that two active arguments share and their shadows do not."
function check_overlap(x, dxs::Tuple, y, dys::Tuple)
    foreach(dxs, dys) do dx, dy
        each_overlap(x, dx, y, dy) do da, db
            shares_memory(da, db) || refuse_overlap()
        end
    end
    return nothing
end

"The same where one of them has no shadow."
check_overlap(x, y) = each_overlap((_, _) -> refuse_overlap(), x, x, y, y)

@noinline function refuse_overlap()
    return refuse(
        "Pass a copy, or pass both in one tuple, whose shadow from `make_zero` shares memory in the same way.",
        "An argument shares memory with another or with the function, and the function may write to it.",
    )
end

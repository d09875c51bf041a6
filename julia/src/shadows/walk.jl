# The traversal of object graphs. It visits the parts of a value in step with those of its shadow, and a
# `Visitor` says what to do with them. To visit one graph, pass it as both.
#
# The walk is depth-first, with a work list in place of recursion, and goes into each pair of mutable objects
# once. Where the type alone says where the floats are, it is unrolled into code that allocates nothing and
# keeps no list. An object with two names is then visited twice.

"What a walk does. It may have methods of `visit`, `visit_box`, `substitute`, `scope` and `reach`."
abstract type Visitor end

"Called on each part and its shadow. Says whether to go on into their parts."
visit(::Visitor, @nospecialize(x), @nospecialize(dx)) = true

"Called on each boxed immutable of the shadow, with the box itself."
visit_box(::Visitor, @nospecialize(box)) = nothing

"In a lenient walk: what takes the place of `dx`, which is `Unassigned` or has another type than `x`."
substitute(::Visitor, @nospecialize(x), @nospecialize(dx)) = dx

"Which parts a visitor sees. By default those are the ones that hold floats, except for plain bytes."
Base.@kwdef struct Scope
    # Parts without floats too, and plain bytes unless `storage` is set.
    everything::Bool = false
    # Objects as they lie in the heap, so that an `Array` leads to its `Memory` and not to its elements.
    storage::Bool = false
    # Each part of the shadow is stored again after its visit. A pointer becomes what `reach` gave.
    rewrites::Bool = false
    # Where the shadow has another structure than the value, the part is skipped and not refused.
    lenient::Bool = false
    # With `everything`: also what a value only refers to, such as a stream or a task.
    unowned::Bool = false
end

scope(::Visitor) = Scope()

includes(scope::Scope, shape::Outline) = scope.everything ? shape.is_owned || scope.unowned : shape.holds_floats

function includes(scope::Scope, slot::Slot)
    scope.storage && return scope.everything ? slot.links : slot.links_floats
    return scope.everything || slot.varies_floats
end

"The addresses of pairs of objects. The caller's values keep those alive, and objects do not move."
const SeenPairs = Set{NTuple{2, Ptr{UInt8}}}

"A walk in progress. With `V = Visitor` its code is compiled once for all visitors, and dispatches on them."
mutable struct Walk{V <: Visitor}
    const visitor::V
    const scope::Scope
    # What was reached. `nothing` if the visitor's `reach` keeps track of that.
    const seen::Union{Nothing, IdSet{Any}, SeenPairs}
    # A value, its shadow and its outline, for each object that waits for its visit.
    const pending::Vector{Any}
end

Walk{V}(visitor::V, seen) where {V} = Walk{V}(visitor, scope(visitor), seen, Any[])

"Visits `x` and its parts. An immutable `x` is not taken to be a box. Allocates nothing when `is_tree(T)`."
@inline function walk(visitor::Visitor, x::T, dx::T = x) where {T}
    holds_floats(T) || scope(visitor).everything || return nothing
    is_tree(T) && scope(visitor) === Scope() && return walk_tree(visitor, x, dx)
    run_walk(Walk{Visitor}(visitor, SeenPairs()), x, dx, ismutabletype(T))
    return nothing
end

"""
Visits an object or a box of any type, and gives what takes the place of `dx`. Given an `IdSet` as `seen`, it
skips the objects in that and adds those that it reaches.
"""
Base.@nospecializeinfer @inline function walk_object(
    visitor::Visitor,
    @nospecialize(x),
    @nospecialize(dx = x);
    seen::Union{IdSet{Any}, SeenPairs} = SeenPairs(),
)
    return run_walk(Walk{Visitor}(visitor, seen), x, dx, true)
end

Base.@nospecializeinfer @noinline function run_walk(state::Walk, @nospecialize(x), @nospecialize(dx), is_pointer::Bool)
    result, pending = enter(state, x, dx, is_pointer), state.pending
    while !isempty(pending)
        shape, shadow, value = pop!(pending)::Outline, pop!(pending), pop!(pending)
        walk_value(state, value, shadow, shape)
    end
    return result
end

"Takes up a part, and gives what its slot in the shadow should hold."
Base.@nospecializeinfer @noinline function enter(state::Walk, @nospecialize(x), @nospecialize(dx), is_pointer::Bool)
    shape = outline(x)
    if typeof(x) !== typeof(dx)
        state.scope.lenient && return substitute(state.visitor, x, dx)
        (shape.holds_floats || outline(dx).holds_floats) && refuse_part_type(x, dx)
    elseif includes(state.scope, shape)
        is_pointer && return reach(state.visitor, state, x, dx, shape)
        walk_value(state, x, dx, shape)
    end
    return dx
end

"Follows a pointer, and gives the object that it should point to. A visitor that replaces objects has a method."
Base.@nospecializeinfer function reach(
    @nospecialize(visitor::Visitor),
    state::Walk,
    @nospecialize(x),
    @nospecialize(dx),
    shape::Outline,
)
    seen = state.seen
    if !ismutable(x)
        visit_box(visitor, dx)
    elseif seen isa IdSet ? in!(x, seen) : in!((address(x), address(dx)), seen::SeenPairs)
        return dx
    end
    schedule_visit!(state, x, dx, shape)
    return dx
end

"Visits an object now if its type bounds the depth of the recursion, and otherwise later."
Base.@nospecializeinfer function schedule_visit!(state::Walk, @nospecialize(x), @nospecialize(dx), shape::Outline)
    shape.is_tree && !state.scope.everything && return walk_value(state, x, dx, shape)
    push!(push!(push!(state.pending, x), dx), shape)
    return nothing
end

Base.@nospecializeinfer @noinline function walk_value(state::Walk, @nospecialize(x), @nospecialize(dx), shape::Outline)
    (; visitor, scope), kind = state, shape.kind
    shape.is_tree && scope === Scope() && return walk_tree(visitor, x, dx)::Nothing
    visit(visitor, x, dx)::Bool || return nothing
    if kind === MEMORY_REF || kind === ARRAY && scope.storage
        memory = memory_of(x)
        replaced = enter(state, memory, address(x) == address(dx) ? memory : memory_of(dx), true)
        scope.rewrites && replaced !== memory && set_memory!(dx, replaced)
    elseif kind === DICT && scope.everything && !scope.storage
        values, shadows = getfield(x, :vals), getfield(dx, :vals)
        slot = outline(values).slots[1]
        for i in filled_slots(x)::Vector{Int}
            walk_part(state, values, shadows, MEMORY, i, slot)
        end
    elseif kind === ARRAY || kind === MEMORY || kind === SIMPLE_VECTOR
        slot = shape.slots[1]
        includes(scope, slot) || return nothing
        count, available = length(x)::Int, length(dx)::Int
        available < count && !scope.lenient && refuse_undefined(typeof(x), available + 1)
        for i in 1:min(count, available)
            walk_part(state, x, dx, kind, i, slot)
        end
    else
        for slot in shape.slots
            includes(scope, slot) && walk_part(state, x, dx, kind, slot.index, slot)
        end
    end
    return nothing
end

Base.@nospecializeinfer function walk_part(
    state::Walk,
    @nospecialize(x),
    @nospecialize(dx),
    kind::Kind,
    i::Int,
    slot::Slot,
)
    value = part(x, kind, slot, i)
    value isa Unassigned && return nothing
    shadow = address(x) == address(dx) ? value : part(dx, kind, slot, i)
    shadow isa Unassigned && !state.scope.lenient && refuse_undefined(typeof(x), i)
    replaced = enter(state, value, shadow, slot.is_pointer)
    state.scope.rewrites &&
        !(slot.is_pointer && address(replaced) == address(shadow)) &&
        set_part!(dx, kind, slot, i, replaced)
    return nothing
end

function unrolled_value(@nospecialize(T::DataType), x::Symbol, dx::Symbol)
    inside = Expr(:block)
    for (slot, (F, _)) in zip(Outline(T).slots, slots(T))
        includes(Scope(), slot) || continue
        a, b = gensym(:x), gensym(:dx)
        i, defined, read = T <: Storage ? (gensym(:i), :isassigned, :getindex) : (slot.index, :isdefined, :getfield)
        step = quote
            if $defined($x, $i)
                $defined($dx, $i) || refuse_undefined($T, $i)
                $a, $b = $read($x, $i), $read($dx, $i)
                $(F isa Union ? unrolled_union(F, a, b) : unrolled_value(F, a, b))
            end
        end
        push!(inside.args, T <: Storage ? Expr(:for, :($i = 1:length($x)), step) : step)
    end
    return :(visit(visitor, $x, $dx) && $inside)
end

function unrolled_union(@nospecialize(U::Union), x::Symbol, dx::Symbol)
    code = Expr(:block)
    for M in filter(holds_floats, Base.uniontypes(U))
        step = quote
            if $x isa $M && $dx isa $M
                $(unrolled_value(M, x, dx))
            elseif $x isa $M || $dx isa $M
                refuse_part_type($x, $dx)
            end
        end
        push!(code.args, step)
    end
    return code
end

# One body covers all the parts, because inference gives up on functions that recurse through nested types.
@generated function walk_tree(visitor::Visitor, x::T, dx::T) where {T}
    return Expr(:block, unrolled_value(T, :x, :dx), :(return nothing))
end

const SHADOW_HINT = "`make_zero(x)` builds a shadow with the structure of `x`."

@noinline function refuse_part_type(@nospecialize(x), @nospecialize(dx))
    return refuse(SHADOW_HINT, "The shadow holds a ", typeof(dx), " where the value holds a ", typeof(x), ".")
end

@noinline function refuse_undefined(@nospecialize(T::Type), i::Int)
    return refuse(SHADOW_HINT, "Slot ", i, " of a ", T, " is defined in the value but not in its shadow.")
end

# Visits the parts of a value that hold floats, in step with those of its shadow.

"""
What a walk does. `visit(visitor, x, dx)` is called on each pair of parts and says whether
to go on into them. `visit_box(visitor, box)` is called on each boxed immutable of the shadow.
"""
abstract type Visitor end

visit(::Visitor, x, dx) = true
visit_box(::Visitor, @nospecialize(box)) = nothing

walk(visitor::Visitor, dx) = walk(visitor, dx, dx)

"Allocates nothing when `is_tree(T)`."
@inline function walk(visitor::Visitor, x::T, dx::T) where {T}
    holds_floats(T) || return nothing
    is_tree(T) && return walk_object(visitor, x, dx, nothing)
    pending = Any[]
    if ismutabletype(T)
        defer!(pending, x, dx)
    else
        walk_object(visitor, x, dx, pending)
    end
    return walk_pending(visitor, pending)
end

function defer!(pending::Vector{Any}, @nospecialize(x), @nospecialize(dx))
    push!(pending, x)
    return push!(pending, dx)
end

"The very box that field or element `i` of `x` points to. A typed read may give a copy of it."
Base.@nospecializeinfer @noinline function raw_slot(@nospecialize(x), i::Int)
    x isa Storage || return raw_getfield(x, i)
    start = x isa Array ? getfield(x, :ref) : Core.memoryrefnew(x)
    return Core.memoryrefget(Core.memoryrefnew(start, i, false), memory_order(x), false)
end

function walk_pending(visitor::Visitor, pending::Vector{Any})
    seen = Set{NTuple{2, Ptr{UInt8}}}()
    while !isempty(pending)
        dx, x = pop!(pending), pop!(pending)
        if typeof(x) !== typeof(dx)
            (holds_floats(typeof(x)) || holds_floats(typeof(dx))) && refuse_part_type(x, dx)
            continue
        end
        (outline(typeof(x))::Outline).holds_floats || continue
        if ismutable(x)
            # The caller's values keep these objects alive, and objects do not move.
            in!((address(x), address(dx)), seen) && continue
        else
            visit_box(visitor, dx)
        end
        walk_object(visitor, x, dx, pending)
    end
    return nothing
end

function part_code(@nospecialize(T::DataType), x::Symbol, dx::Symbol)
    inside = Expr(:block)
    if T === Core.SimpleVector
        push!(inside.args, Expr(:for, :(i = 1:length($x)), :(defer!(pending, $x[i], $dx[i]))))
    end
    for (i, (F, is_pointer)) in enumerate(slots(T))
        (holds_floats(F) && !is_flat(F)) || continue
        a, b = gensym(:x), gensym(:dx)
        index, defined, read = T <: Storage ? (gensym(:i), :isassigned, :getindex) : (i, :isdefined, :getfield)
        inside_slot = if is_pointer && !is_tree_slot(F, true, Any[])
            :(defer!(pending, raw_slot($x, $index), raw_slot($dx, $index)))
        else
            :(($a, $b) = ($read($x, $index), $read($dx, $index)); $(slot_code(F, a, b)))
        end
        step = quote
            if $defined($x, $index)
                $defined($dx, $index) || refuse_undefined($T, $index)
                $inside_slot
            end
        end
        push!(inside.args, T <: Storage ? Expr(:for, :($index = 1:length($x)), step) : step)
    end
    return :(visit(visitor, $x, $dx) && $inside)
end

function slot_code(@nospecialize(F), x::Symbol, dx::Symbol)
    F isa Union || return part_code(F, x, dx)
    code = Expr(:block)
    for M in filter(holds_floats, Base.uniontypes(F))
        push!(
            code.args,
            quote
                if $x isa $M && $dx isa $M
                    $(part_code(M, x, dx))
                elseif $x isa $M || $dx isa $M
                    refuse_part_type($x, $dx)
                end
            end,
        )
    end
    return code
end

# One body covers all the parts whose types are known, because inference gives up on
# functions that recurse through nested types.
@generated function walk_object(visitor::Visitor, x::T, dx::T, pending) where {T}
    return Expr(:block, part_code(T, :x, :dx), :(return nothing))
end

const SHADOW_HINT = "`make_zero(x)` builds a shadow with the structure of `x`."

@noinline function refuse_part_type(@nospecialize(x), @nospecialize(dx))
    return refuse(SHADOW_HINT, "The shadow holds a ", typeof(dx), " where the value holds a ", typeof(x), ".")
end

@noinline function refuse_undefined(@nospecialize(T::Type), i::Int)
    return refuse(SHADOW_HINT, "Slot ", i, " of a ", T, " is defined in the value but not in its shadow.")
end

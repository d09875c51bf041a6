# Lets a reverse rule update a shadow whose floats are in boxes, as those of a `Vector{Real}` or of an untyped field are.
#
# The adjoint of such a float is in its box, where the rest of the reverse sweep looks for it. But `dx[i] += a` puts a new box in
# the slot. So after the rule, each old box gets the new contents, and goes back to its slot.

"An element or a field of a shadow that points to a box, and a copy of that box."
struct BoxedSlot
    holder::Any
    index::Int
    box::Any
    before::Any
end

function pointer_slots(@nospecialize(holder))::Vector{Int}
    holder isa Memory ||
        return filter(i -> is_pointer_field(typeof(holder), i) && isdefined(holder, i), 1:nfields(holder))
    return Base.allocatedinline(eltype(holder)) ? Int[] : filter(i -> isassigned(holder, i), eachindex(holder))
end

read_slot(@nospecialize(holder), i::Int) = holder isa Memory ? holder[i] : raw_getfield(holder, i)

Base.@nospecializeinfer @noinline function boxed_slots(shadows::Vector{Any})::Vector{BoxedSlot}
    found, seen = BoxedSlot[], IdSet{Any}()
    for holder in float_parts(nothing, shadows; keeps_views = false).found
        ismutable(holder) && !in!(holder, seen) || continue
        for i in pointer_slots(holder)
            box = read_slot(holder, i)
            box isa FloatNumber && push!(found, BoxedSlot(holder, i, box, shallow_copy(box)))
        end
    end
    return found
end

function put_back!(slot::BoxedSlot)
    (; holder, index, box, before) = slot
    now = read_slot(holder, index)
    address(now) == address(box) && return nothing
    # Several slots may have had this box.
    transfer_floats!(box, convert(typeof(box), box === before ? now : box + (now - before)))
    return holder isa Memory ?
        Core.memoryrefset!(memoryref(holder, index), box, :not_atomic, true) :
        raw_setfield!(holder, index, box)
end

"Runs `body()`, which is the `reverse` of a rule. `calls` has a `RuleCall` for each component."
@inline function keeping_boxes(body::F, calls::Tuple) where {F}
    may_have_boxes(x::Annotation) = !(x isa Union{Const, Active}) && !is_tree(typeof(x.val))
    any(map(may_have_boxes, calls[1].annotated)) || return body()
    slots = boxed_slots(Any[x.dval for call in calls for x in call.annotated if may_have_boxes(x)])
    result = body()
    foreach(put_back!, slots)
    return result
end

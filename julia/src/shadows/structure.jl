# Saves and restores the structure of an argument's shadow around reverse mode.
#
# When the function changes the structure of its argument, as with `push!` or by swapping fields, the forward sweep does
# the same to the shadow. The reverse sweep leaves the gradient in the objects that the shadow consisted of at the
# start. So the shadow's original pointers and sizes are restored afterwards, and its floats are kept.

"""
Adds an expression for each array in the value `x` of type `T`. Returns false unless resizing those arrays is the only
way in which its structure can change.
"""
function find_flat_arrays!(arrays::Vector{Any}, @nospecialize(T), x)::Bool
    has_mutable_floats(T) || return true
    is_tree(T) && T isa DataType || return false
    if ismutabletype(T)
        T <: Array && push!(arrays, x)
        return all(slot -> is_flat(slot[1]), slots(T))
    end
    may_be_partial(T) && return false
    return all(i -> find_flat_arrays!(arrays, fieldtype(T, i), :(getfield($x, $i))), 1:fieldcount(T))
end

"A record of how the objects of `dx` are linked, for [`restore_structure!`](@ref)."
@generated function save_structure(dx::T) where {T}
    arrays = Any[]
    find_flat_arrays!(arrays, T, :dx) || return :(save_objects(dx))
    return Expr(:tuple, (:(($a, getfield($a, :ref), size($a))) for a in arrays)...)
end

struct SavedObjects <: Visitor
    copies::IdDict{Any, Any}
end

function save_objects(dx)
    saved = SavedObjects(IdDict{Any, Any}())
    walk(saved, dx)
    return saved
end

function visit(saved::SavedObjects, _, dx)
    ismutable(dx) && !(dx isa Core.SimpleVector) && save_object!(saved, dx)
    dx isa Array && save_object!(saved, memory_of(dx))
    return true
end

# The shadow of a `Dict` shares its hash table with the primal, and the function may change that in place.
function save_object!(saved::SavedObjects, dict::Dict)
    original = get!(() -> shallow_copy(dict), saved.copies, dict)::typeof(dict)
    original.slots = copy(dict.slots)
    holds_floats(keytype(dict)) || (original.keys = copy(dict.keys))
    return nothing
end

function save_object!(saved::SavedObjects, @nospecialize(object))
    object isa GenericMemory && isbitstype(eltype(object)) && return nothing
    haskey(saved.copies, object) || (saved.copies[object] = shallow_copy(object))
    return nothing
end

"Puts back the saved links, sizes and other fields, keeping the floats as they are now."
function restore_structure!(arrays::Tuple)
    foreach(arrays) do (array, ref, dimensions)
        setfield!(array, :ref, ref)
        setfield!(array, :size, dimensions)
    end
    return nothing
end

function restore_structure!(saved::SavedObjects)
    for (object, original) in saved.copies
        restore_links!(object, original)
    end
    return nothing
end

"Gives a shadow the parts of its copy `saved`, but keeps the floats that it has now."
function restore_links!(@nospecialize(shadow), @nospecialize(saved))
    transfer_floats!(saved, shadow)
    copy_contents!(shadow, saved)
    return nothing
end

struct Boxes <: Visitor
    found::Vector{Any}
end

visit_box(boxes::Boxes, @nospecialize(box)) = push!(boxes.found, box)

"The boxes in `dx` that may accumulate a derivative, or `nothing` if its type has none."
function find_boxes(dx::T) where {T}
    is_tree(T) && return nothing
    boxes = Boxes(Any[])
    walk(boxes, dx)
    return boxes.found
end

"Whether every box in `dx` is one of `known`, which `find_boxes` gave earlier."
function has_only_boxes(dx, known::Union{Nothing, Vector{Any}})
    known === nothing && return true
    addresses(boxes) = Ptr{UInt8}[address(boxes[i]) for i in eachindex(boxes)]
    return GC.@preserve known addresses(find_boxes(dx)) ⊆ Set(addresses(known))
end

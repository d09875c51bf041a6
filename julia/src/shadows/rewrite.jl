# Rebuilds the graph of objects that hold floats, with a work list in place of recursion.
#
# Derivatives of boxed floats are accumulated inside the box, so every slot of a shadow needs
# a box of its own. Values are kept as `Any` and moved by builtins here, since specialised
# code is free to unbox a value and box it again.

struct Rewrite
    copies::Bool # mutable objects are copied, not updated in place
    zeroes::Bool
    owns_tables::Bool # see `tables.jl`
    seen::IdDict{Any, Any}
    pending::Vector{Any}
end

"What a rewrite needs to know of a type. `links` are the slots that lead to floats in other objects."
struct Outline
    holds_floats::Bool
    is_tree::Bool
    links::Vector{Tuple{Int, Bool}}
end

# Generated, so that dispatch serves as the cache.
@generated function outline(::Type{T}) where {T}
    links = Tuple{Int, Bool}[]
    holds_floats(T) || return Outline(false, true, links)
    # An `Array` is rewritten as the struct that it is, so that arrays can share their `Memory`.
    for (i, (F, is_pointer)) in enumerate(T <: Array ? [(fieldtype(T, :ref), false)] : slots(T))
        (is_pointer ? holds_floats(F) : has_mutable_floats(F)) && push!(links, (i, is_pointer))
    end
    return Outline(true, is_tree(T), links)
end

Base.@nospecializeinfer function rewrite(
    @nospecialize(x),
    seen::IdDict{Any, Any};
    copies::Bool,
    zeroes::Bool,
    owns_tables::Bool = false,
)
    r = Rewrite(copies, zeroes, owns_tables, seen, Any[])
    result = replacement(r, x)
    while !isempty(r.pending)
        object = pop!(r.pending)
        relink!(r, object)
        zeroes && transfer_floats!(object, nothing)
    end
    return result
end

"The object that takes the place of `x`. Its contents are rewritten later, from the work list."
Base.@nospecializeinfer @noinline function replacement(r::Rewrite, @nospecialize(x))
    shape = outline(typeof(x))::Outline
    shape.holds_floats || return x
    x isa Core.SimpleVector && return Core.svec(Any[replacement(r, x[i]) for i in eachindex(x)]...)
    x isa GenericMemoryRef && return inline_replacement(r, x)
    if ismutable(x)
        !(r.copies || r.owns_tables) && shape.is_tree && return x
        haskey(r.seen, x) && return r.seen[x]
        shape === FOREIGN && return r.seen[x] = r.copies ? foreign_copy(x, r.seen, r.zeroes) : x
        object = r.copies ? shallow_copy(x) : x
        r.seen[x] = object
    else
        object = shallow_copy(x)
    end
    push!(r.pending, object)
    return object
end

"The same for a value that is copied into its owner, and so must be complete at once."
Base.@nospecializeinfer @noinline function inline_replacement(r::Rewrite, @nospecialize(x))
    x isa GenericMemoryRef && return same_offset(x, replacement(r, x.mem))
    isempty((outline(typeof(x))::Outline).links) && return x
    value = shallow_copy(x)
    relink!(r, value)
    return value
end

function same_offset(ref::GenericMemoryRef, memory::GenericMemory)
    index = Core.memoryrefoffset(ref)
    return index == 1 ? memoryref(memory) : memoryref(memory, index)
end

Base.@nospecializeinfer @noinline function relink!(r::Rewrite, @nospecialize(object))
    tables = r.owns_tables ? copy_tables!(object, object) : NO_TABLES
    for (i, is_pointer) in (outline(typeof(object))::Outline).links
        if object isa GenericMemory
            relink_elements!(r, object, is_pointer)
        elseif isdefined(object, i) && i ∉ tables
            old = raw_getfield(object, i)
            raw_setfield!(object, i, is_pointer ? replacement(r, old) : inline_replacement(r, old))
        end
    end
    return nothing
end

Base.@nospecializeinfer function relink_elements!(r::Rewrite, @nospecialize(memory::GenericMemory), is_pointer::Bool)
    order = memory_order(memory)
    for i in 1:length(memory)::Int
        ref = Core.memoryrefnew(Core.memoryrefnew(memory), i, false)
        Core.memoryref_isassigned(ref, order, false) || continue
        old = Core.memoryrefget(ref, order, false)
        Core.memoryrefset!(ref, is_pointer ? replacement(r, old) : inline_replacement(r, old), order, false)
    end
    return nothing
end

memory_order(@nospecialize(x)) = x isa AtomicMemory ? :monotonic : :not_atomic

raw_getfield(@nospecialize(x), i::Int) = ccall(:jl_get_nth_field_checked, Any, (Any, Csize_t), x, i - 1)

"Writes any field of a mutable object, const ones too, or of a box that nothing else has seen yet."
Base.@nospecializeinfer @noinline function raw_setfield!(@nospecialize(x), i::Int, @nospecialize(value))
    ismutable(x) && return ccall(:jl_set_nth_field, Cvoid, (Any, Csize_t, Any), x, i - 1, value)
    # The runtime has no call for a box. An inline value has the type of the one it replaces.
    field = Base.DataTypeFieldDesc(typeof(x))[i]
    GC.@preserve x value begin
        slot = address(x) + field.offset
        if field.isptr
            unsafe_store!(Ptr{Ptr{UInt8}}(slot), address(value))
        else
            unsafe_copyto!(slot, address(value), Core.sizeof(value))
        end
        write_barrier(x)
    end
    return nothing
end

"Has the collector scan `x` again if it is old and marked, which the low bits of its header say."
function write_barrier(@nospecialize(x))
    header = unsafe_load(Ptr{UInt}(address(x)), 0)
    header & 0b11 == 0b11 && ccall(:jl_gc_queue_root, Cvoid, (Any,), x)
    return nothing
end

"""
    zero_shadow(x, seen::IdDict{Any, Any})

[`make_zero`](@ref) for a value of any type. `seen` maps each mutable object with floats,
`Memory` included, to its shadow, so that calls which share it keep the aliasing among them.
"""
Base.@nospecializeinfer function zero_shadow(@nospecialize(x), seen::IdDict{Any, Any})
    return rewrite(x, seen; copies = true, zeroes = true)
end

"Gives each boxed float in the shadow `dx` a fresh box, in place as far as `dx` is mutable."
function rebox(dx::T)::T where {T}
    return is_tree(T) ? dx : rewrite(dx, IdDict{Any, Any}(); copies = false, zeroes = false)
end

"A copy of `x` that shares only the parts without floats."
function copy_floats(x::T)::T where {T}
    has_mutable_floats(T) || return x
    T <: Array && is_flat(eltype(T)) && return copy(x)
    return rewrite(x, IdDict{Any, Any}(); copies = true, zeroes = false)
end

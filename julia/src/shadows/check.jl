# Checks a shadow that a user or a rule supplies. Derivative code addresses a shadow with the sizes and indices of its
# primal, so one of another structure would corrupt memory.

struct CheckShadow <: Visitor end

"Throws unless `dx` has the structure of `x` throughout, and shares no memory for floats with it."
@inline check_shadow(x::T, dx::T) where {T} = walk(CheckShadow(), x, dx)

is_raw_pointer(@nospecialize(T::DataType)) = T <: Union{Ptr, Core.LLVMPtr}

"Whether a `T` may reach floats through a raw pointer."
Base.@assume_effects :foldable :nothrow function may_reach_pointers(@nospecialize(T))::Bool
    return may_reach(is_raw_pointer, T)
end

function visit(::CheckShadow, x::T, dx::T) where {T}
    check_part(x, dx)
    return true
end

check_part(x, dx) = ismutable(x) && x === dx && refuse_shared(typeof(x))
check_part(x::Union{Ptr, Core.LLVMPtr}, dx) = x === dx && UInt(x) != 0 && refuse_shared(typeof(x))
check_part(x::Core.SimpleVector, dx) = require_same("length", x, length(x), length(dx))
check_part(x::Base.ReshapedArray, dx) = require_same("size", x, size(x), size(dx))
check_part(x::SubArray, dx) = require_same("indices", x, parentindices(x), parentindices(dx))

function check_part(x::GenericMemoryRef, dx)
    return require_same("offset", x, Core.memoryrefoffset(x), Core.memoryrefoffset(dx))
end

function check_part(x::Storage, dx)
    require_same("size", x, size(x), size(dx))
    same_array = x isa Array && x === dx
    return (same_array || share_bytes(x, dx)) && refuse_shared(typeof(x))
end

function share_bytes(x::Storage, dx::Storage)
    bytes = length(x) * Base.elsize(x)
    a, b = UInt(pointer(x)), UInt(pointer(dx))
    return a < b + bytes && b < a + bytes
end

# Derivative code finds the shadow of an entry by its position in the hash table, and not by its key.
function check_part(x::Dict, dx)
    x === dx && refuse_shared(typeof(x))
    same_entry(i) = !Compat.isslotfilled(x, i) || isequal(x.keys[i], dx.keys[i])
    x.slots == dx.slots && (holds_floats(keytype(x)) || all(same_entry, eachindex(x.slots))) && return true
    return refuse(SHADOW_HINT, "The shadow of a ", typeof(x), " has other keys, or stores them in another order.")
end

@inline function require_same(what::String, x, expected, found)
    return expected == found ||
        refuse(
            SHADOW_HINT,
            "The shadow of a ",
            typeof(x),
            " has ",
            what,
            " ",
            found,
            ", but the value has ",
            what,
            " ",
            expected,
            ".",
        )
end

@noinline function refuse_shared(@nospecialize(T::Type))
    return refuse(
        "Give the shadow memory of its own, from `make_zero` or `deepcopy`, or pass the value as `Const`.",
        "A ",
        T,
        " in the shadow shares its memory with the value.",
    )
end

# The parts of some values, indexed by their memory, so that other values can be searched for them one part at a time.
# A hash of each part shows later whether it has changed. A copy would double the memory of a large argument.

"All of its storage is reused, so that filling it again allocates nothing."
mutable struct PartIndex
    const parts::Vector{Any}
    # Each of the `memory_keys` of a part, with the part's position.
    const keys::Vector{Pair{UInt, Int}}
    is_sorted::Bool
    const hashes::Vector{UInt}
    # The length of each part that is an array of nothing but floats, and otherwise -1.
    const lengths::Vector{Int}
    # Foreign arrays are out of reach of a hash, and may have copies instead.
    const copies::IdDict{Any, Any}
    # The positions that `find_part!` has found.
    const matches::Vector{Int}
end

PartIndex() = PartIndex(Any[], Pair{UInt, Int}[], true, UInt[], Int[], IdDict{Any, Any}(), Int[])

function Base.empty!(index::PartIndex)
    foreach(empty!, (index.parts, index.keys, index.hashes, index.lengths))
    isempty(index.copies) || empty!(index.copies)
    return index
end

function (index::PartIndex)(part, _)
    push!(index.parts, part)
    push!(index.lengths, part isa Elements && eltype(part) <: FloatNumber ? length(part) : -1)
    foreach(key -> push!(index.keys, key => length(index.parts)), memory_keys(part))
    index.is_sorted = false
    return nothing
end

index_parts!(index::PartIndex, x) = walk(EachPart(index), x)

"The positions of the parts that share memory with `part`. The next call overwrites that list."
Base.@nospecializeinfer function find_part!(index::PartIndex, @nospecialize(part))::Vector{Int}
    index.is_sorted || sort!(index.keys; alg = QuickSort)
    index.is_sorted = true
    empty!(index.matches)
    # Only arrays are worth code for their type. A test for an abstract type is slow, so the usual one comes first.
    part isa Array || part isa AbstractArray ? match_array!(index, part) : match_key!(index, objectid(part), part)
    return index.matches
end

match_array!(index::PartIndex, array::AbstractArray) = foreach(key -> match_key!(index, key, array), memory_keys(array))

Base.@nospecializeinfer @noinline function match_key!(
    (; parts, keys, matches)::PartIndex,
    key::UInt,
    @nospecialize(part),
)
    for k in searchsortedfirst(keys, key => 0):length(keys)
        found, position = keys[k]
        found == key || break
        shares_memory(parts[position], part)::Bool && push!(matches, position)
    end
    return nothing
end

"Notes what each part holds now, for `has_changed`."
function hash_parts!((; parts, hashes, copies)::PartIndex, copies_foreign::Bool)
    for part in parts
        push_hash!(hashes, part)
        copies_foreign && is_foreign(part) && (copies[part] = saved_contents(part))
    end
    return nothing
end

# A hash that run-time dispatch returned would be boxed.
push_hash!(hashes::Vector{UInt}, part::Elements) = (push!(hashes, contents_hash(part)); nothing)
push_hash!(hashes::Vector{UInt}, @nospecialize(part)) = (push!(hashes, fields_hash(part)); nothing)

function has_changed((; parts, hashes, copies)::PartIndex, position::Int)::Bool
    part = parts[position]
    haskey(copies, part) && return !is_unchanged(part, copies[part])
    push_hash!(hashes, part)
    return pop!(hashes) != hashes[position]
end

"Whether a part is an array of floats that has changed, and not by being resized."
function has_other_floats(index::PartIndex, position::Int)::Bool
    part, count = index.parts[position], index.lengths[position]
    return count >= 0 && length(part)::Int == count && has_changed(index, position)
end

"One term of a hash. It is one-to-one in `word`, and the terms are summed, so that a loop over them vectorises."
@inline function hash_term(word::UInt, position::Int)
    mixed = (word + (position % UInt) * 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9
    mixed = (mixed ⊻ (mixed >> 32)) * 0x94d049bb133111eb
    return mixed ⊻ (mixed >> 29)
end

element_word(x::Union{Float16, Float32, Float64}) = UInt(reinterpret(Unsigned, x))
element_word(x::Complex{<:Union{Float16, Float32, Float64}}) = hash_term(element_word(real(x)), 0) +
    element_word(imag(x))
element_word(x) = objectid(x)

innermost(array::AbstractArray) = parent(array) === array ? array : innermost(parent(array))

"Whether the elements can be read in a time like that of their memory. A view may be of a sparse or a foreign array."
is_readable(storage::Storage) = !(storage isa AtomicMemory)
is_readable(view::SubArray) = parent(view) isa Storage ||
    innermost(view) isa Storage && length(view) <= 2 * length(innermost(view))

function contents_hash(part::Elements)::UInt
    total, position = UInt(length(part)), 0
    is_readable(part) || return total
    @inbounds for i in eachindex(part)
        position += 1
        (isbitstype(eltype(part)) || isassigned(part, i)) && (total += hash_term(element_word(part[i]), position))
    end
    return total
end

Base.@nospecializeinfer function fields_hash(@nospecialize(part))::UInt
    total = UInt(0)
    is_foreign(part) && return total
    for slot in outline(part).slots
        isdefined(part, slot.index) && holds_floats(fieldtype(typeof(part), slot.index)) || continue
        total += hash_term(objectid(raw_getfield(part, slot.index)), slot.index)
    end
    return total
end

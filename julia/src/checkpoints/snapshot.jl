# Copies of objects, which are restored in place so that other references to them stay valid.
#
# A snapshot shares with an earlier one each copy that is still equal to its object. A long array of plain data is copied
# in pages for that. So constant data and a history that only grows are held once, however many snapshots there are.

const PAGE_BYTES = 1 << 14

"What a snapshot takes for each object besides its contents, and for itself."
const BYTES_PER_OBJECT, BYTES_PER_SNAPSHOT = 48, 256

"The contents of an object or of a page, and the number of snapshots that have them."
mutable struct Copy
    const contents::Any
    const size::Int
    users::Int
end

"Counts the bytes of a set of snapshots, and keeps the pages that they have given up for the next ones."
mutable struct Store
    size::Int
    const free_pages::Vector{Memory{UInt8}}
end

Store() = Store(0, Memory{UInt8}[])

"Each object with a `Copy`, or with a vector of them for its pages."
const Copies = IdDict{Any, Union{Copy, Vector{Copy}}}

"Of a shadow only the structure is restored, since its floats are adjoints that are still needed."
struct Snapshot
    values::Copies
    shadows::Copies
end

Snapshot() = Snapshot(Copies(), Copies())

Objects(snapshot::Snapshot) = Objects(collect(Any, keys(snapshot.values)), collect(Any, keys(snapshot.shadows)))

"Copies the contents of `objects`, and shares what it can with `base`."
function Snapshot(objects::Objects, store::Store = Store(), base::Snapshot = Snapshot())
    snapshot = Snapshot()
    for x in objects.values
        haskey(snapshot.values, x) || (snapshot.values[x] = save(store, x, get(base.values, x, nothing)))
    end
    for x in objects.shadows
        has_links(x)::Bool && !haskey(snapshot.shadows, x) || continue
        snapshot.shadows[x] = save(store, x, get(base.shadows, x, nothing))
    end
    store.size += overhead(snapshot)
    return snapshot
end

overhead((; values, shadows)::Snapshot) = BYTES_PER_SNAPSHOT + BYTES_PER_OBJECT * (length(values) + length(shadows))

"The address and the size of an object's own bytes, which for a `Memory` are its elements."
Base.@nospecializeinfer function own_bytes(@nospecialize(x))::Tuple{Ptr{UInt8}, Int}
    return x isa GenericMemory ? Compat.elements_address(x, false) : address(x), Core.sizeof(x)
end

are_equal(one::Ptr{UInt8}, other::Ptr{UInt8}, size::Int) = ccall(
    :memcmp,
    Cint,
    (Ptr{UInt8}, Ptr{UInt8}, Csize_t),
    one,
    other,
    size,
) ==
    0

Base.@nospecializeinfer function has_contents(@nospecialize(x), @nospecialize(saved))::Bool
    outline(x).kind === FOREIGN && return false
    start, size = own_bytes(x)
    return GC.@preserve x saved are_equal(start, own_bytes(saved)[1], size)
end

function share(store::Store, copy::Copy)::Copy
    (copy.users += 1) == 1 && (store.size += copy.size)
    return copy
end

Base.@nospecializeinfer function save(store::Store, @nospecialize(x), earlier::Union{Nothing, Copy, Vector{Copy}})
    x isa GenericMemory && Core.sizeof(x) > PAGE_BYTES && !has_links(x)::Bool && return save_pages(store, x, earlier)
    earlier isa Copy && has_contents(x, earlier.contents) && return share(store, earlier)
    return share(store, Copy(saved_contents(x), own_size(x), 0))
end

Base.@nospecializeinfer function save_pages(store::Store, @nospecialize(x), earlier::Union{Nothing, Vector{Copy}})
    (start, size), pages = own_bytes(x), Copy[]
    GC.@preserve x for (i, offset) in enumerate(0:PAGE_BYTES:(size - 1))
        count = min(PAGE_BYTES, size - offset)
        if earlier !== nothing && GC.@preserve earlier are_equal(start + offset, page_address(earlier[i]), count)
            push!(pages, share(store, earlier[i]))
        else
            page = count == PAGE_BYTES && !isempty(store.free_pages) ?
                pop!(store.free_pages) :
                Memory{UInt8}(undef, count)
            GC.@preserve page unsafe_copyto!(pointer(page), start + offset, count)
            push!(pages, share(store, Copy(page, count, 0)))
        end
    end
    return pages
end

page_address(page::Copy) = pointer(page.contents::Memory{UInt8})

"The bytes that a snapshot would take if it shared nothing."
function whole_size(snapshot::Snapshot)::Int
    size(saved) = saved isa Copy ? saved.size : sum(page -> page.size, saved; init = 0)
    return overhead(snapshot) +
        sum(size, values(snapshot.values); init = 0) +
        sum(size, values(snapshot.shadows); init = 0)
end

"Gives up a snapshot, which must not be used again."
function release!(store::Store, snapshot::Snapshot)
    for copies in (snapshot.values, snapshot.shadows), saved in values(copies), copy in (
            saved isa Copy ? (saved,) : saved
        )
        (copy.users -= 1) == 0 || continue
        store.size -= copy.size
        saved isa Vector && copy.size == PAGE_BYTES && push!(store.free_pages, copy.contents)
    end
    store.size -= overhead(snapshot)
    return nothing
end

"Writes only what differs, since an object may be read-only, or in use by other tasks."
function restore!(snapshot::Snapshot)
    for (object, saved) in snapshot.values
        if saved isa Vector
            restore_pages!(object, saved)
        elseif !has_contents(object, saved.contents)
            copy_contents!(object, saved.contents)
        end
    end
    for (shadow, saved) in snapshot.shadows
        (outline(shadow).is_all_floats || has_contents(shadow, (saved::Copy).contents)) && continue
        (outline(shadow).has_inline_floats ? restore_links! : copy_contents!)(shadow, saved.contents)
    end
    return nothing
end

Base.@nospecializeinfer function restore_pages!(@nospecialize(x), pages::Vector{Copy})
    start = own_bytes(x)[1]
    GC.@preserve x pages for (i, page) in enumerate(pages)
        to = start + (i - 1) * PAGE_BYTES
        are_equal(to, page_address(page), page.size) || unsafe_copyto!(to, page_address(page), page.size)
    end
    return nothing
end

# Clears a large `Memory` in time that depends on how much of it was used.
#
# A derivative may read a few elements of a large constant, and so touches a few pages of its shadow. Linux can take the
# pages of an allocation back, and then supplies a page of zeros when one is next touched.

"The addresses of the elements of a `Memory`, read without dispatch."
Base.@nospecializeinfer function element_bytes(@nospecialize(memory))::UnitRange{UInt}
    header, size = Ptr{UInt}(address(memory)), Compat.datatype_layoutsize(typeof(memory))
    length, start = GC.@preserve memory (unsafe_load(header, 1), unsafe_load(header, 2))
    return start:(start + length * size - 1)
end

page_size() = UInt(@ccall getpagesize()::Cint)

"The addresses of the pages that lie wholly inside the elements of `memory`."
Base.@nospecializeinfer function whole_pages(@nospecialize(memory))::UnitRange{UInt}
    bytes, page = element_bytes(memory), page_size()
    return (cld(first(bytes), page) * page):(fld(last(bytes) + 1, page) * page - 1)
end

Base.@nospecializeinfer function clear_bytes!(@nospecialize(owner), bytes::UnitRange{UInt})
    GC.@preserve owner Libc.memset(Ptr{Cvoid}(first(bytes)), 0, length(bytes))
    return nothing
end

const MADV_DONTNEED = Cint(4)

"Sets all bytes to zero by giving the pages back. Returns false, and changes nothing, where that is not possible."
Base.@nospecializeinfer function release_pages!(@nospecialize(memory))::Bool
    Sys.islinux() || return false
    bytes, pages = element_bytes(memory), whole_pages(memory)
    status = GC.@preserve memory @ccall madvise(first(pages)::UInt, length(pages)::Csize_t, MADV_DONTNEED::Cint)::Cint
    status == 0 || return false
    clear_bytes!(memory, first(bytes):(first(pages) - 1))
    clear_bytes!(memory, (last(pages) + 1):last(bytes))
    return true
end

const SAMPLED_PAGES = 16

"Estimates the fraction of the pages of `memory` that have been touched, from an evenly spaced sample."
Base.@nospecializeinfer function resident_share(@nospecialize(memory))::Float64
    pages, page, flags, resident = whole_pages(memory), page_size(), Ref(0x01), 0
    stride = length(pages) ÷ page ÷ SAMPLED_PAGES * page
    for i in 0:(SAMPLED_PAGES - 1)
        GC.@preserve memory @ccall mincore((first(pages) + i * stride)::UInt, page::Csize_t, flags::Ref{UInt8})::Cint
        resident += flags[] & 0x01
    end
    return resident / SAMPLED_PAGES
end

# `ReverseHolomorphic`, in terms of ordinary reverse mode. For a holomorphic `f`, a reverse sweep with seed `s` adds
# `s * conj(f′)` to the shadows. The seed is one, so conjugating the shadows before and after the sweep adds `f′`
# instead. A real float cannot hold a complex derivative, so a shadow that has one is refused.

function holomorphic_sweeps(mode::ReverseMode, ::Type{RA}, primals::Tuple, shadows::Tuple, batch::Batch) where {RA}
    conjugated = conjugate_inline(shadows)
    buffers = ComplexBuffers(IdSet{Any}())
    walk(buffers, shadows)
    foreach(conjugate!, buffers.found)
    try
        y, accumulated = seeded_sweeps(mode, RA, ComplexFloat, primals, conjugated, batch)
        return y, conjugate_inline(accumulated)
    finally
        # The function may have moved a shadow to new memory, as `push!` does.
        walk(buffers, shadows)
        foreach(conjugate!, buffers.found)
    end
end

conjugate_inline(z::ComplexFloat) = conj(z)
conjugate_inline(x::Union{Tuple, NamedTuple}) = map(conjugate_inline, x)
conjugate_inline(x) = has_inline_floats(typeof(x)) ? refuse_holomorphic(typeof(x)) : x

"Collects the mutable storage of complex numbers in a shadow, in a set so that shared storage is conjugated once."
struct ComplexBuffers <: Visitor
    found::IdSet{Any}
end

visit_box(::ComplexBuffers, @nospecialize(box)) = refuse_holomorphic(typeof(box))

function visit(buffers::ComplexBuffers, _, dx::T) where {T}
    if dx isa Union{Array{<:ComplexFloat}, Memory{<:ComplexFloat}, Base.RefValue{<:ComplexFloat}} &&
            isbitstype(eltype(T))
        push!(buffers.found, dx isa Array ? dx.ref.mem : dx)
    elseif dx isa Ptr || (ismutable(dx) && any(((F, is_pointer),) -> !is_pointer && has_inline_floats(F), slots(T)))
        refuse_holomorphic(T)
    end
    return true
end

conjugate!(memory::Memory) = conj!(memory)
conjugate!(ref::Base.RefValue) = ref[] = conj(ref[])

@noinline function refuse_holomorphic(@nospecialize(T::Type))
    return refuse(
        "Pass complex numbers, or tuples, `Ref`s and arrays of them, and make the rest `Const`.",
        "`ReverseHolomorphic` cannot store a complex derivative in a ",
        T,
        ".",
    )
end

# `ReverseHolomorphic`, in terms of ordinary reverse mode. If `P` is the pullback, the Wirtinger derivative times a seed
# `s` is `(conj(P(conj(s))) + i conj(P(i conj(s)))) / 2`. So each lane gets a twin for the second term, and one sweep
# serves both. A real float cannot hold a complex derivative, so a shadow that has one is refused.

function holomorphic_sweeps(mode::ReverseMode, ::Type{RA}, primals::Tuple, shadows::Tuple, ::Batch{W}) where {RA, W}
    own = map_complex((s, _) -> conj(s), shadows, shadows)
    twins = map_complex((s, _) -> times_i(s), deepcopy(own), own)
    buffers = ComplexBuffers(IdDict{Any, Any}())
    walk(buffers, own, twins)
    foreach(((a, b),) -> map_buffer!(times_i, b, map_buffer!(conj, a, a)), buffers.twins)
    try
        lanes = map((a, b) -> a === nothing ? nothing : (a..., b...), own, twins)
        y, sums = seeded_sweeps(mode, RA, ComplexFloat, primals, lanes, Batch{2W, true}())
        half(offset::Int) = map(dxs -> dxs === nothing ? nothing : ntuple(lane -> dxs[offset + lane], Val(W)), sums)
        return y, map_complex(wirtinger, half(0), half(W))
    finally
        # The function may have moved a shadow to new memory, as `push!` does.
        walk(buffers, own, twins)
        foreach(((a, b),) -> map_buffer!(wirtinger, a, a, b), buffers.twins)
    end
end

"The seed of a scalar result in one of `W` lanes. A complex result has `i` in the second half, which are the twins."
unit_seed(::Type{Float}, ::Type{R}, _::Int, _::Int) where {R} = converted(R, 1)

function unit_seed(::Type{ComplexFloat}, ::Type{R}, lane::Int, W::Int) where {R}
    return 2lane > W ? times_i(converted(R, 1)) : converted(R, 1)
end

times_i(z::Complex) = Complex(-imag(z), real(z))
wirtinger(own::Complex, twin::Complex) = (conj(own) + times_i(conj(twin))) / 2

"Replaces each inline number of `a` by `f` of it and of its counterpart in `b`."
map_complex(f::F, a::ComplexFloat, b::ComplexFloat) where {F} = f(a, b)
map_complex(f::F, a::T, b::T) where {F, T <: Union{Tuple, NamedTuple}} = map((x, y) -> map_complex(f, x, y), a, b)
map_complex(_, a, _) = has_inline_floats(typeof(a)) ? refuse_holomorphic(typeof(a)) : a

"Pairs the mutable storage of complex numbers in a shadow with that of its twin. Shared storage is listed once."
struct ComplexBuffers <: Visitor
    twins::IdDict{Any, Any}
end

visit_box(::ComplexBuffers, @nospecialize(box)) = refuse_holomorphic(typeof(box))

function visit(buffers::ComplexBuffers, dx::T, twin) where {T}
    if dx isa Union{Array{<:ComplexFloat}, Memory{<:ComplexFloat}, Base.RefValue{<:ComplexFloat}} &&
            isbitstype(eltype(T))
        buffers.twins[storage_of(dx)] = storage_of(twin)
    elseif dx isa Ptr || (ismutable(dx) && any(((F, is_pointer),) -> !is_pointer && has_inline_floats(F), slots(T)))
        refuse_holomorphic(T)
    end
    return true
end

storage_of(x::Array) = x.ref.mem
storage_of(x::Union{Memory, Base.RefValue}) = x

map_buffer!(f::F, to::Memory, from::Memory...) where {F} = map!(f, to, from...)
map_buffer!(f::F, to::Base.RefValue, from::Base.RefValue...) where {F} = setindex!(to, f(map(getindex, from)...))

@noinline function refuse_holomorphic(@nospecialize(T::Type))
    return refuse(
        "Pass complex numbers, or tuples, `Ref`s and arrays of them, and make the rest `Const`.",
        "`ReverseHolomorphic` cannot store a complex derivative in a ",
        T,
        ".",
    )
end

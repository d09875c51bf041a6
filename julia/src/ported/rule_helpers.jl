# What rules use to classify their arguments, and to add to the shadow of a struct.

"Whether no value of type `T` has a derivative."
guaranteed_const(::Type{T}) where {T} = guess_activity(T, Reverse) <: Const

"Whether a `T` is neither `Active` nor mixed, so that any derivatives of it are in mutable memory."
guaranteed_nonactive(::Type{T}) where {T} = guess_activity(T, Reverse) <: Union{Const, Duplicated}

"A `T` with these fields, made without its constructors."
splatnew(::Type{T}, fields::Tuple) where {T} = splat_new(T, fields)

"""
    recursive_add(x, y, f = identity, is_kept = guaranteed_const)

A value like `x`, with `a + f(b)` for each float `a` of `x` and its counterpart `b` in `y`. A part whose type satisfies
`is_kept` is taken from `x` as it is. Neither argument changes.
"""
function recursive_add(x::T, y::T, f::F = identity, is_kept::K = guaranteed_const) where {T, F, K}
    (is_kept(T) || !holds_floats(T)) && return x
    T <: FloatNumber && return convert(T, x + f(y))
    add(a, b) = recursive_add(a, b, f, is_kept)
    if T <: Storage
        size(x) == size(y) || refuse("Pass two shadows of one value.", "`recursive_add` got arrays of different sizes.")
        return map!(add, similar(x), x, y)
    end
    fieldcount(T) > 0 || refuse("Add to that memory yourself.", "`recursive_add` cannot add to a ", T, ".")
    return splat_new(T, ntuple(i -> add(getfield(x, i), getfield(y, i)), Val(fieldcount(T))))
end

# Compares the objects that the two sides of a shortcut give, for the core's `derive/shortcuts`.

"Whether two objects have the same structure, and the same finite floats but for rounding."
Base.@nospecializeinfer function sides_agree(@nospecialize(x), @nospecialize(y), depth::Int = 8)::Bool
    typeof(x) === typeof(y) && depth > 0 || return false
    x isa Float && return floats_agree(x, y)
    holds_floats(typeof(x)) || return true
    if x isa Union{Array, Memory}
        size(x) == size(y) || return false
        isconcretetype(eltype(x)) && eltype(x) <: Float && return elements_agree(x, y)
        return all(i -> isassigned(x, i) && isassigned(y, i) && sides_agree(x[i], y[i], depth - 1), eachindex(x))
    end
    is_same(i::Int) = isdefined(x, i) && isdefined(y, i) && sides_agree(getfield(x, i), getfield(y, i), depth - 1)
    return all(is_same, 1:nfields(x))
end

floats_agree(x::T, y::T) where {T <: Float} = abs(x - y) - 32eps(T) * abs(x) <= 0
elements_agree(x::AbstractArray, y::AbstractArray) = all(i -> floats_agree(x[i], y[i]), eachindex(x))

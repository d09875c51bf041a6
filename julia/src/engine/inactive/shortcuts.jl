# Compares the objects that the two sides of a shortcut give, for the core's `derive/shortcuts`.

mutable struct Agreement <: Visitor
    holds::Bool
end

scope(::Agreement) = Scope(; everything = true, lenient = true)

substitute(agreement::Agreement, @nospecialize(x), @nospecialize(y)) = (agreement.holds = false; y)

floats_agree(x::T, y::T) where {T <: Float} = abs(x - y) - 32eps(T) * abs(x) <= 0

visit(agreement::Agreement, x, y) = agreement.holds && holds_floats(typeof(x))
visit(agreement::Agreement, x::T, y::T) where {T <: Float} = agreement.holds &= floats_agree(x, y)

function visit(agreement::Agreement, x::T, y::T) where {T <: Union{Array, Memory}}
    is_plain = isconcretetype(eltype(T)) && eltype(T) <: Float
    agreement.holds &= size(x) == size(y) && (!is_plain || all(splat(floats_agree), zip(x, y)))
    return agreement.holds && !is_plain && holds_floats(T)
end

"Whether two objects have the same structure, and the same finite floats but for rounding."
Base.@nospecializeinfer function sides_agree(@nospecialize(x), @nospecialize(y))::Bool
    agreement = Agreement(true)
    walk_object(agreement, x, y)
    return agreement.holds
end

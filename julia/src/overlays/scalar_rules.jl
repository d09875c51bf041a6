# An `@easy_rule` for real numbers only says what a function's partial derivatives are. So a first derivative can use
# them as it does those of `sin`, with no boxes and no call back into Julia. `frontend/rules.jl` chooses the calls.

"`f(args...)`, with the derivative that `EnzymeRules.scalar_slopes` gives."
@inline function call_with_slopes(f::F, args::Vararg{Any, N}) where {F, N}
    wanted = map(x -> x isa Float && has_derivative(x), args)
    any(wanted) || return call_reading(f, args...)
    y, rows = call_reading(EnzymeRules.scalar_slopes, Const(f), wanted, map(Const, args)...)
    return y isa Tuple ?
        map((value, row) -> graft_slopes(f, value, row, args), y, rows) :
        graft_slopes(f, y, rows[1], args)
end

"A float of which `f` is taken to fall like a power, where it is flat at an infinite argument `x`."
tail_variable(f, x::Float) = x

"`x`, as the operand of a pole if it is finite, and the value `y` and its `slope` are not."
@inline function watched_at_pole(x::Float, y::Float, slope::Float)
    is_pole = isinf(y) & !isfinite(slope) & isfinite(x)
    return graft(x, pole(graft(ifelse(is_pole, oftype(x, Inf), zero(x)), x)))
end

@inline function graft_slopes(f::F, y, slopes::Tuple, args::Tuple) where {F}
    y isa Float || return y
    # A function that is flat at an infinite argument hides that argument's derivative, which is infinite too.
    term(slope, x) = iszero(slope) & isinf(x) ?
        oftype(y, absorb(tail_variable(f, x))) :
        oftype(y, slope * watched_at_pole(x, y, slope))
    terms = map((slope, x) -> slope === nothing ? -zero(y) : term(slope, x), slopes, args)
    return graft(y, +(terms...))
end

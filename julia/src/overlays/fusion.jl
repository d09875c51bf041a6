# The function that stands for several calls by run-time dispatch. `frontend/fusion.jl` chooses them.

"""
Makes a sequence of calls, and gives a tuple with a `Box` for each of the steps that `Results` numbers. Each of the
`Steps` is a tuple of a function and its arguments. Such an operand is `Known`, or `i` for the result of step `i`, or `-i`
for argument `i`.
"""
struct Fused{Steps, Results} end

@generated function (::Fused{Steps, Results})(arguments::Vararg{Any, N}) where {Steps, Results, N}
    code(i::Int) = i > 0 ? Symbol(:step, i) : :(getfield(arguments, $(-i)))
    code(known::Known) = QuoteNode(typeof(known).parameters[1])
    body = Any[:($(code(i)) = $(Expr(:call, map(code, step)...))) for (i, step) in enumerate(Steps)]
    return Expr(
        :block,
        Expr(:meta, :noinline),
        body...,
        Expr(:tuple, Any[Expr(:new, Box, code(i)) for i in Results]...),
    )
end

"`read(place...)`, which has given `earlier` before the fused call."
@inline function read_again(earlier::T, read::F, place::Vararg{Any, N})::T where {T, F, N}
    value = read(place...)
    return value isa T ? value : refuse_retyped()
end

@noinline function refuse_retyped()
    return refuse(
        "Read the field or the global variable into a local variable first.",
        "A call by run-time dispatch has changed the type of a field or of a global variable that the same expression reads twice.",
    )
end

EnzymeRules.inactive(::typeof(refuse_retyped)) = nothing

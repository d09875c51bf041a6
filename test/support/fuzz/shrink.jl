# Makes a failing program smaller. A step may give nonsense, which the oracle then finds unfit.

const ARITHMETIC = (:+, :-, :*, :/, :^, :muladd, :ifelse, :max, :min, :abs, :sin, :cos, :tanh, :atan, :exp, :sqrt, :log)

"What may stand in the place of `code`."
function replacements(code::Expr)
    (; head, args) = code
    head === :block && return [sequence(args[eachindex(args) .!= i]...) for i in Iterators.reverse(eachindex(args))]
    head === :for && return Any[sequence(:($(args[1].args[1]) = 2), args[2])]
    head in (:if, :while, :&&, :||) && return args[2:end]
    head === :try && return args[1:1]
    head === :macrocall && args[1] in Symbol.(("@inbounds", "@simd")) && return args[end:end]
    head === :call && args[1] in ARITHMETIC && return filter(arg -> !(arg isa Number), args[2:end])
    head in (:+=, :-=, :*=) && return [Expr(:(=), args...)]
    return []
end

"Every program that one replacement makes of `code`, the outermost first."
function reductions(code)
    code isa Expr || return []
    with(i, part) = Expr(code.head, code.args[1:(i - 1)]..., part, code.args[(i + 1):end]...)
    return Any[
        replacements(code)
        Any[with(i, part) for i in eachindex(code.args) for part in reductions(code.args[i])]
    ]
end

"""
    shrink(fails, program)

A program for which `fails` still holds, and from which no single part can be removed.
"""
function shrink(fails, program::Expr)
    position, tried, candidates = 1, 0, reductions(program)
    while tried < length(candidates)
        candidate = tidy(candidates[mod1(position, length(candidates))])
        if fails(candidate)
            program, tried, candidates = candidate, 0, reductions(candidate)
        else
            position, tried = position + 1, tried + 1
        end
    end
    return program
end

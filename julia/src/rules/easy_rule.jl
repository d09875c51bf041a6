# Rules for both modes from a table of partial derivatives.

"""
    @easy_rule(f(x, y::T, ...), [@setup(statements...),] (∂f₁∂x, ∂f₁∂y, ...), ...)

Defines the forward and reverse rules of a function that changes nothing, and whose results share no
memory with each other or with its arguments. There is one tuple of partial derivatives for each
result. They may use the arguments, the value `Ω` and what `@setup` assigns. `@Constant` in place of
one says that it is zero.

Arguments and results are numbers or arrays of them. A partial derivative is a number, or an array
of size `(size(result)..., size(argument)...)`. A result must store each of its elements once, which a
range or a `Symmetric` does not.

```julia
softplus(x) = log1p(exp(x))
EnzymeRules.@easy_rule(softplus(x::Real), (exp(x - Ω),))
gradient(Reverse, softplus, 0.0)  # -> (0.5,)
```
"""
macro easy_rule(call, rest...)
    parameters = Any[]
    while Meta.isexpr(call, :where)
        prepend!(parameters, call.args[2:end])
        call = call.args[1]
    end
    has_setup = !isempty(rest) && is_macro_call(rest[1], "@setup")
    setup, rows = has_setup ? (rest[1].args[3:end], rest[2:end]) : (Any[], rest)
    is_row(row) = Meta.isexpr(row, :tuple) && length(row.args) == length(call.args) - 1
    (Meta.isexpr(call, :call) && !isempty(rows) && all(is_row, rows)) ||
        refuse(
            "Write `@easy_rule(f(x, y), (∂f∂x, ∂f∂y))`, with a comma after a single entry.",
            "`@easy_rule` needs a call, and for each result a tuple with an entry for each argument.",
        )
    inputs = map(name_and_type, call.args[2:end])
    annotated = [gensym(name) for (name, _) in inputs]
    f, config, RT, seed, tape = map(gensym, (:f, :config, :RT, :seed, :tape))
    formals = [:($a::$Annotation{<:$T}) for (a, (_, T)) in zip(annotated, inputs)]
    entry(a, partial) = is_macro_call(partial, "@Constant") ? nothing : :($a isa $Const ? nothing : $partial)
    partials = Expr(:tuple, (Expr(:tuple, map(entry, annotated, row.args)...) for row in rows)...)
    values = quote
        $((:($name = $a.val) for (a, (name, _)) in zip(annotated, inputs))...)
        Ω = $f.val($(first.(inputs)...))
        $(setup...)
    end
    function method(name::Symbol, middle::Tuple, body::Expr)
        callee = :($f::$Const{<:$(Core.Typeof)($(call.args[1]))})
        head = Expr(:call, :($EnzymeRules.$name), config, callee, middle..., formals...)
        return Expr(:function, Expr(:where, head, parameters...), Expr(:block, __source__, body))
    end
    all_annotated, wanted = Expr(:tuple, annotated...), gensym(:wanted)
    function slope(output::Int, i::Int, partial)
        given = is_macro_call(partial, "@Constant") ? false : :($wanted[$i] ? $partial : false)
        return :($as_slope($outputs(Ω)[$output], $(annotated[i]), $given))
    end
    slopes = Expr(
        :tuple,
        (Expr(:tuple, (slope(k, i, p) for (i, p) in enumerate(row.args))...) for (k, row) in enumerate(rows))...
    )
    scalar_head = Expr(
        :call,
        :($EnzymeRules.scalar_slopes),
        :($f::$Const{<:$(Core.Typeof)($(call.args[1]))}),
        wanted,
        formals...,
    )
    return esc(
        quote
            $(method(:forward, (:($RT::$Type),), :($values; $easy_forward($config, $f, Ω, $partials, $all_annotated))))
            $(
                method(
                    :augmented_primal,
                    (:($RT::$Type),),
                    :($values; $easy_augmented($config, $f, $RT, Ω, $partials, $all_annotated)),
                )
            )
            $(method(:reverse, (seed, tape), :($easy_reverse($config, $seed, $tape, $all_annotated))))
            $(
                Expr(
                    :function,
                    Expr(:where, scalar_head, parameters...),
                    Expr(:block, __source__, values, :((Ω, $slopes))),
                )
            )
            nothing
        end,
    )
end

"""
    scalar_slopes(f::Const, wanted::Tuple, args::Const...)

The value of a function with an `@easy_rule`, and for each result a tuple of its partial derivatives as floats. One that
is not `wanted` is zero. With these, a call on real numbers is differentiated in line, without boxes.
"""
function scalar_slopes end

as_slope(y::Union{Float16, Float32, Float64}, x::Const{<:Union{Float16, Float32, Float64}}, partial) = convert(
    promote_type(typeof(y), typeof(x.val)),
    real(sum(partial)),
)
as_slope(_, _, _) = nothing

is_macro_call(code, name::String) = Meta.isexpr(code, :macrocall) && code.args[1] === Symbol(name)

function name_and_type(argument)
    argument isa Symbol && return argument, Any
    Meta.isexpr(argument, :(::)) ||
        refuse(
            "Name each positional argument, with or without a type.",
            "`@easy_rule` does not take the argument `",
            argument,
            "`.",
        )
    return length(argument.args) == 1 ? gensym() : argument.args[1], argument.args[end]
end

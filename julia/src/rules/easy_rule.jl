# Rules for both modes from a table of partial derivatives.

"""
    @easy_rule(f(x, y::T, ...), [@setup(statements...),] (∂f₁∂x, ∂f₁∂y, ...), ...)

Defines the forward and reverse rules of a function that changes nothing, and whose results share no
memory with each other or with its arguments. There is one tuple of partial derivatives for each
result. They may use the arguments, the value `Ω` and what `@setup` assigns. `@Constant` in place of
one says that it is zero.

Arguments and results are numbers or arrays of them. A partial derivative is a number, or an array
of size `(size(result)..., size(argument)...)`.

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
            $(method(:augmented_primal, (:($RT::$Type),), :($values; $easy_augmented($config, $f, $RT, Ω, $partials))))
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

"One value for each lane, as rules return them."
by_lane(f::F, config::RuleConfig) where {F} = width(config) == 1 ? f(1) : ntuple(f, Val(width(config)))

"One lane of what [`by_lane`](@ref) gave, or of the shadows of an annotation."
in_lane(config::RuleConfig, lanes, lane::Int) = width(config) == 1 ? lanes : lanes[lane]

outputs(y) = y isa Tuple ? y : (y,)

function check_rows(f::Const, y, partials::Tuple)
    return length(outputs(y)) == length(partials) ||
        refuse(
            "Give one tuple of partial derivatives for each result.",
            "The `@easy_rule` for `",
            f.val,
            "` has ",
            length(partials),
            " tuples for ",
            length(outputs(y)),
            " results.",
        )
end

"`total + term` in the type and the shape of `total`, in place if that is possible."
add_term(total::Real, term) = oftype(total, total + real(sum(term)))
add_term(total::Number, term) = oftype(total, total + sum(term))

function add_term(total::AbstractArray, term)
    shaped = reshape(eltype(total) <: Real ? real(term) : term, size(total))
    return isbits(total) ? oftype(total, total + shaped) : (total .+= shaped)
end

push_term(total, ::Nothing, _) = total
push_term(total::Integer, _, _) = total
push_term(total::Integer, ::Nothing, _) = total

function push_term(total, partial, dx)
    partial isa AbstractArray && dx isa AbstractArray || return add_term(total, partial * dx)
    return add_term(total, reshape(partial, length(total), length(dx)) * vec(dx))
end

function pull_term(total, partial, dy)
    (partial === nothing || dy isa Integer) && return total
    partial isa AbstractArray || return add_term(total, partial' * dy)
    dy isa AbstractArray || return add_term(total, conj(partial) * dy)
    return add_term(total, reshape(partial, length(dy), length(total))' * vec(dy))
end

function easy_forward(config::FwdConfig, f::Const, y, partials::Tuple, args::Tuple)
    check_rows(f, y, partials)
    needs_shadow(config) || return y
    dys = by_lane(config) do lane
        dxs = map(x -> x isa Const ? nothing : in_lane(config, x.dval, lane), args)
        totals = map(outputs(make_zero(y)), partials) do start, row
            return foldl((total, term) -> push_term(total, term...), map(tuple, row, dxs); init = start)
        end
        return y isa Tuple ? totals : totals[1]
    end
    return width(config) == 1 ? Duplicated(y, dys) : BatchDuplicated(y, dys)
end

function easy_augmented(config::RevConfig, f::Const, ::Type{RT}, y, partials::Tuple) where {RT}
    check_rows(f, y, partials)
    shadow(_) = RT <: Mixed ? Ref(make_zero(y)) : make_zero(y)
    dys = needs_shadow(config) ? by_lane(shadow, config) : nothing
    # A partial derivative may be an argument or the result, which may change.
    kept(partial) = partial isa AbstractArray && !isbits(partial) ? collect(partial) : partial
    return AugmentedReturn(y, dys, (map(row -> map(kept, row), partials), dys))
end

"The adjoint of the result in one lane, or `nothing`. `dys` are the shadows that the rule returned."
function result_adjoint(config::RevConfig, seed, dys, lane::Int)
    seed isa Type || return in_lane(config, seed, lane).val
    seed <: Const && return nothing
    return seed <: Mixed ? in_lane(config, dys, lane)[] : in_lane(config, dys, lane)
end

function easy_reverse(config::RevConfig, seed, (partials, dys)::Tuple, args::Tuple)
    return map(args, map(tuple, partials...)) do x, column
        x isa Const && return nothing
        derivatives = by_lane(config) do lane
            start = x isa Active ? make_zero(x.val) : in_lane(config, x.dval, lane)
            dy = result_adjoint(config, seed, dys, lane)
            dy === nothing && return start
            terms = map(tuple, column, outputs(dy))
            return foldl((total, term) -> pull_term(total, term...), terms; init = start)
        end
        return x isa Active ? derivatives : nothing
    end
end

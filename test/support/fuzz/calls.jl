# Random functions and closures, and calls of them.

"The scope of a function of two vectors and a float."
function function_scope(generator::Generator; changes...)
    scope = Scope(; generator, changes...)
    add_scalar!(scope, :s)
    foreach(name -> add_array!(scope, name), (:y, :x))
    return scope
end

"Code that wraps a function's result, and code that takes the float out again."
result_form(scope::Scope) = pick(
    scope,
    (
        (identity, identity),
        (identity, identity),
        (value -> :((n, $value, x)), call -> :((t -> t[2] + t[3][t[1]])($call))),
        (value -> :(Padded(true, $value, 1, n)), call -> :($call.wide)),
        (value -> :([s, $value]), call -> :(weigh($call))),
        (value -> :(s > 0 ? $value : nothing), call -> :(something($call, R(0.6)))),
    ),
)

function call(scope::Scope)
    name, (wrap, unwrap) = fresh(scope, :f), result_form(scope)
    inner = function_scope(
        scope.generator;
        scope.may_throw,
        scope.long_loops,
        depth = scope.depth + 1,
        may_return = wrap === identity,
    )
    body = block(inner)
    if chance(scope, 0.25)
        again = unwrap(:($name(y, x, $(number(inner, 1)), n, calls - 1)))
        push!(body.args, :(calls > 0 && $(sequence(store(inner, again)))))
    end
    push!(body.args, :(return $(wrap(number(inner)))))
    definition = Expr(:function, :($name(x, y, s, n, calls)), body)
    push!(scope.generator.definitions, chance(scope, 0.8) ? :(@noinline $definition) : definition)
    function call_site(at::Scope)
        callee = has(at, :dynamic) && chance(at, 0.5) ? :(hide($name)) : name
        value = unwrap(:($callee($(array(at)), $(array(at)), $(number(at, 1)), n, 2)))
        return store(at, callee === name ? value : :($value::R))
    end
    push!(scope.actions, call_site)
    return call_site(scope)
end

"A closure's body shares the variables around it, so Julia boxes those that are assigned again."
function closure(scope::Scope)
    t, limits = fresh(scope, :t), (; may_break = false, may_return = false)
    is_sharing = chance(scope, 0.3)
    inner = is_sharing ?
        inside(scope; limits...) :
        Scope(; scope.generator, scope.long_loops, depth = scope.depth + 1, limits...)
    v, w = fresh(scope, :v), fresh(scope, :w)
    captures = sequence(:($v = $(read_float(scope))), :($w = $(vector(scope))))
    push!(inner.reads, _ -> v, _ -> t)
    add_vector!(inner, w)
    body = sequence(store(inner), :($t * $(number(inner, 1))))
    return bind(scope, :g, Expr(:let, captures, sequence(:($t -> $body)))) do g
        push!(scope.reads, at -> :($g($(pick(at, (:s, :(x[$(index(at))])))))::R))
        push!(scope.actions, at -> store(at, :(foldl((a, b) -> a / 2 + $g(b), x[1:3])::R)))
    end
end

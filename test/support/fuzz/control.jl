# Random loops, branches and exceptions.

"A loop's range, whether it avoids both ends, and whether it may be as long as `n`."
function loop_range(scope::Scope)
    short = ((:(1:3), false), (:(1:min(n, 4)), false), (:(2:(min(n, 5) - 1)), true))
    (scope.long_loops >= 2 || chance(scope, 0.2)) && return (pick(scope, short)..., false)
    ranges = Any[
        (:(1:n), false),
        (:(1:n), false),
        (:(2:(n - 1)), true),
        (:(2:(n - 1)), true),
        (:(eachindex($(vector(scope)))), false),
        (:(n:-1:1), false),
        ((:((n - 1):-1:2)), true),
        (:(1:2:n), false),
        (:(6:n), false),
    ]
    isempty(scope.indices) || push!(ranges, (:(1:$(last(scope.indices))), false))
    isempty(scope.indices) || push!(ranges, (:(($(last(scope.indices)) + 1):n), false))
    return (pick(scope, ranges)..., true)
end

function counted_loop(scope::Scope)
    (range, is_interior, is_long), i = loop_range(scope), fresh(scope, :i)
    is_simd = chance(scope, 0.15)
    inner = inside(
        scope;
        long_loops = scope.long_loops + is_long,
        may_break = !is_simd,
        may_return = scope.may_return && !is_simd,
    )
    push!(inner.indices, i)
    is_interior && push!(inner.interior, i)
    # The rest of a `@simd` loop may not hold labels or jumps, so it gets stores alone.
    body = is_simd ? sequence(store(inner), store(inner)) : block(inner)
    loop = Expr(:for, :($i = $range), body)
    is_simd && (loop = :(@simd $loop))
    return chance(scope, 0.6) ? :(@inbounds $loop) : loop
end

function open_loop(scope::Scope)
    k, inner = fresh(scope, :k), inside(scope; may_break = true)
    test = condition(scope)
    push!(inner.indices, k)
    return sequence(:($k = 0), Expr(:while, :(($k += 1) <= 3 && ($k == 1 || $test)), block(inner)))
end

function branch(scope::Scope)
    arms = (block(inside(scope)) for _ in 1:pick(scope, 1:2))
    return Expr(:if, condition(scope), arms...)
end

function jump(scope::Scope)
    scope.may_break && chance(scope, 0.8) && return :($(condition(scope)) && $(Expr(pick(scope, (:break, :continue)))))
    scope.may_return && scope.depth > 0 || return store(scope)
    return :($(condition(scope)) && return $(number(scope)))
end

raise(scope::Scope) = one_of(
    scope,
    () -> :($(condition(scope)) && throw(Failure($(number(scope))))),
    () -> :($(condition(scope)) && throw(Failure($(number(scope))))),
    () -> :($(condition(scope)) && error("stop")),
    () -> :(checkbounds($(vector(scope)), $(condition(scope)) ? 0 : 1)),
)

function handler(scope::Scope)
    if chance(scope, 0.25)
        last = inside(scope; may_break = false, may_return = false, may_throw = false)
        return Expr(:try, block(inside(scope)), false, false, sequence(store(last)))
    end
    e, inner, after = fresh(scope, :e), inside(scope; may_throw = true), inside(scope)
    body = sequence(block(inner), raise(inner), store(inner))
    push!(after.reads, at -> :($e isa Failure ? $e.value : R($(literal(at)))))
    recovery = sequence(store(after))
    scope.may_throw && chance(scope, 0.3) && push!(recovery.args, :(rethrow()))
    return Expr(:try, body, e, recovery)
end

exception(scope::Scope) = scope.may_throw && chance(scope, 0.6) ? raise(scope) : handler(scope)

# Random loops with affine indices and no calls, which reverse mode reorders and vectorises.

"A float that a loop over `i` reads. `fixed` are indices that it does not change."
function affine_read(scope::Scope, i::Symbol, fixed::Vector)
    v = vector(scope)
    return one_of(
        scope,
        () -> :($v[$i]),
        () -> :($v[$i]),
        () -> :($v[$i + $(pick(scope, (-1, 1)))]),
        () -> :($v[$i + $(pick(scope, (-1, 1)))]),
        () -> :($v[$i + mod(n + $(pick(scope, 0:2)), 3) - 1]),
        () -> :($v[$(pick(scope, fixed))]),
        () -> pick(scope, (:s, :($v[n + 1 - $i]), :($i > 4 ? $v[$i - 4] : s))),
    )
end

function affine_loop(scope::Scope, total::Symbol, fixed::Vector)
    i = fresh(scope, :i)
    value() = formula(() -> affine_read(scope, i, fixed), scope, 2)
    assignment() = Expr(
        pick(scope, (:(=), :+=, :-=)),
        pick(scope, (total, :($(vector(scope))[$i]), affine_place(scope, i, fixed))),
        :($(value()) / 4),
    )
    ranges = (:(2:(n - 1)), :(2:(n - 1)), :((n - 1):-1:2), :(2:2:(n - 1)), :(max(2, $(last(fixed))):(n - 1)))
    body = sequence((assignment() for _ in 1:pick(scope, (1, 1, 2)))...)
    return Expr(:for, :($i = $(pick(scope, ranges))), body)
end

affine_place(scope::Scope, i::Symbol, fixed::Vector) = :(
    $(vector(scope))[$(pick(scope, (i, i, :($i - 1), pick(scope, fixed))))]
)

"A loop, or one in another that repeats some of its work."
function kernel(scope::Scope)
    total, j = fresh(scope, :v), fresh(scope, :j)
    views = chance(scope, 0.4) ? shifted_views(scope) : sequence()
    loop = if chance(scope, 0.5)
        affine_loop(scope, total, Any[1, 3])
    else
        inner = affine_loop(scope, total, Any[1, j])
        chance(scope, 0.2) && (inner = Expr(:if, pick(scope, (:(n > 8), :(isodd($j)), :($j < 3))), inner))
        after = pick(scope, (:($total /= 2), :($(vector(scope))[$j] = sin($total))))
        Expr(:for, :($j = 1:min(n, 4)), sequence(inner, after))
    end
    return sequence(views, :($total = s), chance(scope, 0.8) ? :(@inbounds $loop) : loop, store(scope, :($total / n)))
end

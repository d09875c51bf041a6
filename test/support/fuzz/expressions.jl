# Random expressions. Those for floats have no poles, and always have the type `R`.

"The float argument has this value in some trials, so that tests for equality can hold."
const EXACT = 0.375

literal(scope::Scope) = pick(scope, (-9:9) ./ 10 .+ 0.03)
vector(scope::Scope) = recent(scope, scope.vectors)
array(scope::Scope) = recent(scope, scope.arrays)
read_float(scope::Scope) = recent(scope, scope.reads)(scope)

function index(scope::Scope)
    if !isempty(scope.interior) && chance(scope, 0.6)
        i = recent(scope, scope.interior)
        return pick(scope, (:($i - 1), :($i + 1)))
    end
    (isempty(scope.indices) || chance(scope, 0.1)) && return pick(scope, (1, 2, 3, :n))
    i = recent(scope, scope.indices)
    chance(scope, 0.8) && return i
    return pick(scope, (:(n + 1 - $i), :(($i + 1) ÷ 2), :(mod1(3 * $i, n)), :(max($i - 2, 1))))
end

function condition(scope::Scope)
    !isempty(scope.indices) &&
        chance(scope, 0.3) &&
        return one_of(
            scope,
            () -> :(isodd($(pick(scope, scope.indices)))),
            () -> :($(pick(scope, scope.indices)) > $(pick(scope, 1:4))),
        )
    chance(scope, 0.15) && return pick(scope, (:(n > 8), :(s == $EXACT), :(s != $EXACT)))
    chance(scope, 0.15) && return Expr(pick(scope, (:&&, :||)), condition(scope), condition(scope))
    return :($(pick(scope, (:<, :>)))($(read_float(scope)), $(literal(scope) / 2)))
end

"Arithmetic on what `leaf()` gives."
function formula(leaf, scope::Scope, depth::Int)
    (depth == 0 || chance(scope, 0.15)) && return leaf()
    a() = formula(leaf, scope, depth - 1)
    has(scope, :math) &&
        chance(scope, 0.4) &&
        return one_of(
            scope,
            () -> :($(pick(scope, (:sin, :cos, :tanh, :atan, :abs)))($(a()))),
            () -> :(exp(-$(a())^2)),
            () -> :($(pick(scope, (:sqrt, :log)))(1.5 + $(a())^2)),
            () -> :($(pick(scope, (:max, :min)))($(a()), $(a()))),
        )
    return one_of(
        scope,
        () -> :($(a()) * $(a())),
        () -> :($(a()) * $(a())),
        () -> :($(a()) + $(literal(scope)) * $(a())),
        () -> :($(literal(scope)) * ($(a()) - $(a()))),
        () -> :($(a()) / (1.2 + $(a())^2)),
        () -> :(muladd($(a()), $(literal(scope)), $(literal(scope)))),
    )
end

function operand(scope::Scope)
    chance(scope, 0.04) && return :(R($(literal(scope))))
    has(scope, :branches) &&
        chance(scope, 0.1) &&
        return one_of(
            scope,
            () -> :($(condition(scope)) ? $(read_float(scope)) : $(read_float(scope))),
            () -> :(ifelse($(condition(scope)), $(read_float(scope)), R($(literal(scope))))),
        )
    return read_float(scope)
end

number(scope::Scope, depth::Int = 2) = formula(() -> operand(scope), scope, depth)

store(scope::Scope, value = number(scope)) = recent(scope, scope.writes)(scope, value)

declare_scalar(scope::Scope, value = number(scope)) = bind(v -> add_scalar!(scope, v), scope, :v, value)

# Random uses of Base's functions and of Julia's syntax, around random operands.

function array_idiom(scope::Scope)
    a, v, w, t = array(scope), vector(scope), vector(scope), read_float(scope)
    values = (
        :(circshift($a, 2)),
        :(sort($a)),
        :($a[sortperm($v)]),
        :(vcat($v[2:n], $t)),
        :(map(*, $v, $w)),
        :(accumulate((p, q) -> p / 2 + q, $a)),
        :(insert!(deleteat!(copy($a), 2), 1, $t)),
        :(resize!(append!($v[1:2], $w), n)),
        :(vec(sum([$v $w]; dims = 2))),
        :(permutedims([$v $w])[2, :]),
        :(ifelse.($v .> 0.015, $w, $v .* $v)),
        :(R[p * q for (p, q) in zip($v, Iterators.reverse($w))]),
        :(repeat($v[1:3], n)[1:n]),
        :(map(copy, ($a, $a))[2]),
    )
    return declare_array(scope, pick(scope, values))
end

function float_idiom(scope::Scope)
    v, w, t, u = vector(scope), vector(scope), number(scope, 1), read_float(scope)
    values = (
        :(first(findmax($v))),
        :($w[argmin($v)]),
        :(-(extrema($v)...)),
        :(prod(view($v, 1:3))),
        :(mapreduce(*, +, $v, $w) / n),
        :(sum(p for p in $v if p > 0.015; init = $u) / n),
        :(weigh(filter(>(0.015), $v))),
        :(weigh($v[$w .> 0.015])),
        :(evalpoly($u, ($t, R(0.3), $v[2]))),
        :(clamp($t, R(-0.315), R(0.415))),
        :(abs2(complex($t, $u) * complex($u, R(0.3)))),
        :(*(sincos($t)...)),
        :($t^3 + $u^(n % 3)),
        :(@fastmath sin($t) * $u + $u),
        :(sum(ntuple(j -> $v[j] * j, 3))),
        :(blend($t; weight = $u)),
        :(blend($u; (; weight = $t)...)),
        :(sum(Walk($t, 3))),
        :(area($(shape(scope)))),
    )
    return store(scope, pick(scope, values))
end

shape(scope::Scope) = :($(condition(scope)) ? Disc($(read_float(scope))) : Strip($(array(scope)), 2))

function statement_idiom(scope::Scope)
    v, w, i, j = vector(scope), vector(scope), index(scope), index(scope)
    return one_of(
        scope,
        () -> :(($v[$i], $w[$j]) = ($w[$j], $v[$i])),
        () -> :($v[[3, 1]] = $w[1:2]),
        () -> :($v[$w .> 0.015] .= $(read_float(scope))),
        () -> :(map!(sin, $v, copy($w))),
        () -> :(sort!($(array(scope)); rev = true)),
    )
end

function rows(scope::Scope)
    return bind(scope, :rows, :([$(array(scope)), copy($(array(scope))), $(array(scope))])) do r
        add_place!(scope, at -> :($r[mod1($(index(at)), 3)][$(index(at))]))
        push!(scope.actions, at -> :($r[mod1($(index(at)), 3)] = $(array(at))), _ -> :(reverse!($r)))
    end
end

function named(scope::Scope)
    return bind(scope, :nt, :((; a = $(number(scope, 1)), k = 0x02, b = $(array(scope))))) do t
        push!(scope.reads, at -> :($t.a * $t.b[$t.k]))
        push!(scope.writes, (at, value) -> :($t = merge($t, (; a = $value))))
    end
end

function shapes(scope::Scope)
    type = pick(scope, (:Shape, :(Union{Disc, Strip})))
    return bind(scope, :shapes, :($type[$(shape(scope)), $(shape(scope))])) do list
        push!(scope.reads, at -> :(area($list[mod1($(index(at)), length($list))])::R))
        push!(scope.writes, (at, value) -> :(push!($list, Disc($value))))
    end
end

idiom(scope::Scope) = pick(
    scope,
    (array_idiom, array_idiom, float_idiom, float_idiom, statement_idiom, rows, named, shapes),
)(scope)

# Random statements on whole arrays, and on arrays that share memory.

declare_array(scope::Scope, value) = bind(a -> add_array!(scope, a), scope, :a, value)
declare_view(scope::Scope, value) = bind(w -> add_vector!(scope, w), scope, :w, value)

function allocation(scope::Scope)
    i, inner = fresh(scope, :i), inside(scope)
    push!(inner.indices, i)
    value = one_of(
        scope,
        () -> :(copy($(array(scope)))),
        () -> :(zeros(R, n)),
        () -> :(fill($(number(scope, 1)), n)),
        () -> :(R[$(number(inner)) for $i in 1:n]),
        () -> :($(vector(scope))[n:-1:1]),
    )
    return declare_array(scope, value)
end

function alias(scope::Scope)
    a, b = array(scope), array(scope)
    return one_of(
        scope,
        () -> declare_array(scope, a),
        () -> declare_array(scope, :($(condition(scope)) ? $a : $b)),
        () -> declare_array(scope, :([$a, $b][$(condition(scope)) + 1])),
        () -> :(($a, $b) = ($b, $a)),
        () -> :($a = $b),
        () -> declare_view(scope, :(view($a, 1:n))),
        () -> declare_view(scope, :(view($a, n:-1:1))),
        () -> declare_view(scope, :(vec(reshape($a, 1, n)))),
        () -> shifted_views(scope),
    )
end

function shifted_views(scope::Scope)
    whole = fresh(scope, :a)
    return sequence(
        :($whole = R[$(vector(scope))[mod1(j, n)] for j in 1:(n + 2)]),
        declare_view(scope, :(view($whole, 1:n))),
        declare_view(scope, :(view($whole, $(pick(scope, (:(2:(n + 1)), :(3:(n + 2)))))))),
    )
end

function matrix(scope::Scope)
    value = :(R[$(vector(scope))[i] / j for i in 1:n, j in 1:3])
    return bind(scope, :m, value) do m
        add_place!(scope, at -> :($m[$(index(at)), mod1($(index(at)), 3)]))
        push!(scope.actions, at -> declare_view(at, :(view($m, :, mod1($(index(at)), 3)))))
        has(scope, :bulk) && push!(scope.actions, at -> declare_array(at, :($m * $(array(at))[1:3])))
    end
end

function broadcast_statement(scope::Scope)
    v, part() = fresh(scope, :v), pick(scope, (:(1:(n - 1)), :(2:n)))
    fused(leaf) = :($(leaf()) + $(formula(() -> chance(scope, 0.3) ? v : leaf(), scope, 1)))
    window() = :($(vector(scope))[$(part())])
    first = :($v = $(read_float(scope)))
    second = one_of(
        scope,
        () -> :(@. $(vector(scope)) = $(fused(() -> vector(scope)))),
        () -> declare_array(scope, :(@. $(fused(() -> vector(scope))))),
        () -> :(@views $(window()) .+= $v .* $(window())),
        () -> :(@views $(window()) .= $(window()) .* $(window())),
        () -> :(@views $(window()) .+= $(window()) .* $(window()) .- $(window())),
        () -> :(@views $(vector(scope)) .+= $(vector(scope))[2:2] .* $(vector(scope))),
    )
    return sequence(first, second)
end

function bulk(scope::Scope)
    a, v, w = array(scope), vector(scope), vector(scope)
    return one_of(
        scope,
        () -> :(copyto!($v, $w)),
        () -> :(copyto!($a, $(pick(scope, 1:2)), $(array(scope)), $(pick(scope, 1:2)), n - 1)),
        () -> :(fill!($v, $(number(scope, 1)))),
        () -> :(reverse!($a)),
        () -> :(cumsum!($a, $(array(scope)) ./ n)),
        () -> declare_array(scope, :((q -> push!(q, popfirst!(q)))(copy($a)))),
        () -> store(scope, :(dot($v, $w) / n)),
        () -> store(scope, :(sum($v) / n)),
        () -> store(scope, :(sum(abs2, $v) / n)),
        () -> store(scope, :(maximum($v))),
    )
end

"A vector whose length changes."
function stack_of_floats(scope::Scope)
    return bind(scope, :q, :(R[$(number(scope, 1))])) do q
        push!(scope.reads, _ -> :(weigh($q)), _ -> :(length($q) > 1 ? pop!($q) : $q[1]))
        push!(scope.writes, (at, value) -> :($(pick(at, (:push!, :pushfirst!)))($q, $value)))
    end
end

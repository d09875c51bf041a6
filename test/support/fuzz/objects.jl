# Random structs, unions, and containers whose types are known only at run time.

padded(scope::Scope) = :(Padded($(condition(scope)), $(number(scope, 1)), 7, $(index(scope))))

"Declares what `place(scope)` names, a `Padded` that can be assigned to."
function add_padded!(scope::Scope, place)
    push!(scope.reads, at -> :((p -> p.flag ? p.wide : p.wide / p.count)($(place(at)))))
    push!(scope.reads, at -> :($(place(at)).wide))
    push!(scope.writes, (at, value) -> :($(place(at)) = Padded($(condition(at)), $value, 3, 2)))
    return nothing
end

function padded_array(scope::Scope)
    value = :([Padded(isodd(j), t, 1, j) for (j, t) in enumerate($(vector(scope)))])
    return bind(scope, :ps, value) do ps
        add_padded!(scope, at -> :($ps[$(index(at))]))
        push!(
            scope.actions,
            at -> :($ps[$(index(at))] = $ps[$(index(at))]),
            _ -> :(copyto!($ps, 2, $ps, 1, n - 1)),
            at -> :(fill!($ps, $(padded(at)))),
            _ -> :($ps = copy($ps)),
        )
    end
end

function single(scope::Scope)
    make(at, value) = :(Single(1, narrow($value), $(read_float(at))))
    return bind(scope, :ss, :(fill($(make(scope, number(scope, 1))), n))) do ss
        push!(scope.reads, at -> :(R($ss[$(index(at))].small) * $ss[$(index(at))].wide))
        push!(scope.writes, (at, value) -> :($ss[$(index(at))] = $(make(at, value))))
    end
end

function cell(scope::Scope)
    make(at, next) = :(Cell(1, $(number(at, 1)), $(array(at)), $(padded(at)), nothing, $next))
    return bind(scope, :c, make(scope, :nothing)) do c
        add_scalar!(scope, :($c.value))
        add_vector!(scope, :($c.items))
        add_padded!(scope, _ -> :($c.inner))
        push!(scope.reads, _ -> :(something($c.maybe, something($c.next, $c).value)))
        push!(scope.writes, (at, value) -> :($c.maybe = $(condition(at)) ? $value : nothing))
        push!(
            scope.actions,
            at -> :($c.items = $(array(at))),
            at -> :($c = $(make(at, c))),
            _ -> :($c = something($c.next, $c)),
            _ -> :($c.next = $c),
        )
    end
end

function tuple_of_floats(scope::Scope)
    return bind(scope, :t, :(($(number(scope, 1)), $(number(scope, 1)), R(0.4)))) do t
        push!(scope.reads, at -> :($t[mod1($(index(at)), 3)]))
        push!(scope.writes, (at, value) -> :($t = ($t[3], $value, $t[mod1($(index(at)), 2)])))
    end
end

structure(scope::Scope) = one_of(
    scope,
    () -> bind(p -> add_padded!(scope, _ -> p), scope, :p, padded(scope)),
    () -> bind(r -> add_scalar!(scope, :($r[])), scope, :r, :(Ref($(number(scope))))),
    () -> padded_array(scope),
    () -> single(scope),
    () -> cell(scope),
    () -> cell(scope),
    () -> tuple_of_floats(scope),
)

"The other member of a union with `R`: its type, and a maker of values."
other_member(scope::Scope) = pick(
    scope,
    (
        (:Nothing, _ -> :nothing),
        (:Missing, _ -> :missing),
        (:Int, index),
        (:Padded, padded),
        (:(Vector{R}), array),
        (:(NTuple{2, R}), at -> :(($(read_float(at)), $(read_float(at))))),
    ),
)

"Declares a place that holds a float or another member, and gives the code that fills it."
function mixed(scope::Scope, make_container, place)
    type, other = other_member(scope)
    either(at, value) = :($(condition(at)) ? $value : $(other(at)))
    return bind(scope, :u, make_container(type, either(scope, number(scope, 1)))) do u
        push!(scope.reads, at -> :(as_float($(place(at, u)), $type)))
        push!(scope.writes, (at, value) -> :($(place(at, u)) = $(either(at, value))))
    end
end

element(at::Scope, u::Symbol) = :($u[$(index(at))])
content(::Scope, u::Symbol) = :($u[])

union_statement(scope::Scope) = one_of(
    scope,
    () -> mixed(scope, (_, value) -> value, (_, u) -> u),
    () -> mixed(scope, (_, value) -> value, (_, u) -> u),
    () -> mixed(scope, (type, value) -> :(Ref{Union{R, $type}}($value)), content),
    () -> mixed(scope, (type, value) -> :(fill!(Vector{Union{R, $type}}(undef, n), $value)), element),
)

function dictionary(scope::Scope)
    return bind(scope, :d, :(Dict{Int, R}())) do d
        push!(scope.reads, at -> :(get($d, $(index(at)), $(pick(at, (:s, :(R(0.1))))))))
        push!(scope.writes, (at, value) -> :($d[$(index(at))] = $value))
    end
end

dynamic(scope::Scope) = one_of(
    scope,
    () -> mixed(scope, (_, value) -> :(Holder($value)), (_, u) -> :($u.content)),
    () -> mixed(scope, (_, value) -> :(fill!(Vector{Any}(undef, n), $value)), element),
    () -> store(scope, :((hide($(number(scope, 1))) * hide($(read_float(scope))))::R)),
    () -> store(scope, :(hide($(vector(scope)))[$(index(scope))]::R)),
    () -> :(hide($(vector(scope)))[$(index(scope))] = $(number(scope))),
    () -> store(scope, :(hide($(padded(scope))).wide::R)),
    () -> store(scope, :(+(hide(($(read_float(scope)), $(read_float(scope))))...)::R)),
    () -> declare_array(scope, :(hide($(array(scope)))::Vector{R})),
    () -> chance(scope, 0.3) ? dictionary(scope) : store(scope),
)

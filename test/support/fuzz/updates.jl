# Short random programs that update arrays in place, for the faults that only LLVM's optimiser brings out. They
# are judged at lengths that vectorise, and are small because compiling them is most of the cost.

"A loop over cells of `width` elements. `place(field)` gives code for an element of the cell `i`."
function cell_loop(scope::Scope, width::Int, range::Expr, place)
    element() = place(pick(scope, 1:width))
    factor() = literal(scope)
    value() = one_of(
        scope,
        () -> :($(factor()) * $(element())),
        () -> :($(element()) + $(factor()) * $(element())),
        () -> :($(factor()) * $(element()) * $(pick(scope, (:s, :(c[i]), element())))),
    )
    function update()
        assignment = chance(scope, 0.2) ?
            :($(element()) *= $(factor())) :
            Expr(pick(scope, (:(=), :+=, :-=)), element(), value())
        chance(scope, 0.3) || return assignment
        test = pick(scope, (:(c[i] > 0), :(c[i] > 0), :(i > 5), :($(element()) < 0.1)))
        return :($test && $assignment)
    end
    body = sequence((update() for _ in 1:pick(scope, 2:4))...)
    chance(scope, 0.2) && push!(body.args, :(total += $(element()) / n))
    return :(@inbounds $(Expr(:for, :(i = $range), body)))
end

"Strided and interleaved updates of one array, or of two that may be the same."
function strided_updates(scope::Scope)
    width = pick(scope, (1, 2, 2, 2, 3, 4))
    arrays = chance(scope, 0.5) ? [vector(scope)] : [vector(scope), vector(scope)]
    # Some loops also reach into the cell before.
    reach = chance(scope, 0.15) ? 1 : 0
    first, last = 1 + reach, :(n ÷ $width)
    range = chance(scope, 0.85) ? :($first:$last) : :($last:-1:$first)
    offset(field) = width - field + (chance(scope, 0.3) ? reach : 0)
    place(field) = :($(pick(scope, arrays))[$width * i - $(offset(field))])
    return cell_loop(scope, width, range, place)
end

"Another name for an array, which the compiler cannot tell from a different array."
second_name(scope::Scope) = bind(
    name -> push!(scope.vectors, name),
    scope,
    :u,
    :(n > $(pick(scope, (8, 80))) ? $(vector(scope)) : $(vector(scope))),
)

"Reads or writes an array through one of another element type."
function reinterpreted(scope::Scope)
    width, v = pick(scope, (2, 2, 3)), vector(scope)
    cells, Cell = fresh(scope, :z), :(NTuple{$width, R})
    parts = (:($(literal(scope)) * $v[$width * i - $k]) for k in 0:(width - 1))
    packed = quote
        $cells = Vector{$Cell}(undef, n ÷ $width)
        @inbounds for i in 1:(n ÷ $width)
            $cells[i] = ($(parts...),)
        end
    end
    flat = pick(scope, (:(reinterpret(reshape, R, $cells)), :(reinterpret(R, $cells))))
    mixed = (:(cell[$(pick(scope, 1:width))] * cell[$k]) for k in 1:width)
    return one_of(
        scope,
        () -> sequence(
            packed,
            :(
                for element in $flat
                    total += element * element / n
                end
            ),
        ),
        () -> quote
            $packed
            flat = $flat
            @inbounds for i in 1:n
                $(vector(scope))[i] += s * flat[i]
            end
        end,
        () -> quote
            $cells = reinterpret($Cell, $v)
            @inbounds for i in 1:(n ÷ $width)
                cell = $cells[i]
                $cells[i] = ($(mixed...),)
            end
        end,
    )
end

"A function of `k` that library code calls, and that may write to an array or fill a cache."
function callback_statement(scope::Scope)
    v, w, cache, f = vector(scope), vector(scope), fresh(scope, :cache), fresh(scope, :f)
    value = :($v[k] * ($(literal(scope)) + $w[k + 1]))
    # `sortperm` may call its function any number of times.
    sorts = chance(scope, 0.1)
    definition = one_of(
        scope,
        () -> :($f = k -> $value),
        () -> sorts ? :($f = k -> $value) : :($f = k -> $w[k + 2] += $value / 2),
        () -> quote
            $cache = fill(R(9), 6)
            $f = k -> $cache[k] > 8 ? ($cache[k] = sin($value)) : $cache[k]
        end,
        () -> quote
            $cache = $(chance(scope, 0.3) ? :(Dict{Int, R}()) : :(Memo(6)))
            $f = k -> get!(callback(() -> $value), $cache, k)
        end,
    )
    use = sorts ?
        :(total += $f(sortperm(1:6; by = callback($f))[2])) :
        one_of(
            scope,
            () -> :(total += map(callback($f), 1:6)[$(pick(scope, 1:6))]),
            () -> :(total += foldl(callback((sum, k) -> sum / 2 + $f(k)), 1:6; init = s)),
            () -> :(
                foreach(1:9) do k
                    $v[k + 9] += $f(mod1(k, 4))
                end
            ),
        )
    return sequence(definition, use, :(total += $f(3)))
end

"""
    random_updates(seed)

Like [`random_program`](@ref), for lengths that are multiples of 12.
"""
function random_updates(seed::Integer)
    scope = Scope(; generator = Generator(Xoshiro(seed), [], [], 0, 0), vectors = Any[:x, :y])
    body = sequence(:(total = s))
    chance(scope, 0.3) && push!(body.args, second_name(scope))
    for _ in 1:pick(scope, (1, 1, 1, 2))
        maker = chance(scope, 0.8) ? strided_updates : pick(scope, (reinterpreted, callback_statement))
        push!(body.args, maker(scope))
    end
    push!(body.args, :(return total))
    return tidy(sequence(Expr(:function, :(program(x, y, c, s, n)), body)))
end

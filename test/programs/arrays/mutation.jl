# Arrays that are overwritten, aliased or resized.

using Test, Main.Support

# Each sweep overwrites the values that it reads.
function relax_in_place(x)
    u = copy(x)
    for sweep in 1:5, i in 2:length(u) - 1
        u[i] = 0.5 * (u[i - 1] + u[i + 1]) + 0.2 * sin(u[i]) * u[i - 1]
    end
    return sum(abs2, u)
end
@testset "inplace_overwrite" check_gradient(relax_in_place, wave(9))

# Time stepping with two buffers that swap roles.
function burgers(x)
    u, next = copy(x), similar(x)
    n = length(x)
    for step in 1:11
        for i in 1:n
            l, r = u[mod1(i - 1, n)], u[mod1(i + 1, n)]
            next[i] = u[i] - 0.05 * u[i] * (r - l) + 0.1 * (l - 2u[i] + r)
        end
        u, next = next, u
    end
    return sum(v -> v^4, u)
end
@testset "buffer_swap" check_gradient(burgers, wave(10; shift = 0.6))

# Overlapping views of one array.
function overlapping_views(x)
    y = copy(x)
    head, tail = view(y, 1:length(y) - 1), view(y, 2:length(y))
    for i in eachindex(head)
        tail[i] += 0.5 * head[i]^2
    end
    head .= head .* tail
    @views y[1:2:end] .-= y[2:2:end].^2
    return sum(sin, y)
end
@testset "aliasing_views" check_gradient(overlapping_views, wave(8) ./ 2)

# The same array is passed as input and as output.
@noinline function scale_shift!(out, a, b)
    for i in eachindex(out)
        out[i] = a[i] * b[end + 1 - i] + 0.3
    end
    return out
end
function same_array_twice(x)
    y = scale_shift!(similar(x), x, x)
    scale_shift!(y, y, x)
    return sum(abs2, scale_shift!(y, y, y))
end
@testset "aliased_arguments" check_gradient(same_array_twice, wave(5))

# A vector used as a stack and as a queue.
function stack_machine(x)
    st = Float64[]
    for (i, v) in enumerate(x)
        push!(st, v)
        if i % 3 == 0
            push!(st, pop!(st) * pop!(st))
        end
    end
    pushfirst!(st, st[end]^2)
    insert!(st, 3, sin(st[2]))
    deleteat!(st, 5)
    lead = popfirst!(st)
    return lead * sum(st) + sum(abs2, st)
end
@testset "push_pop" check_gradient(stack_machine, wave(20))

# A workspace that shrinks, grows and is emptied.
function resized_workspace(x)
    w = x.^2
    resize!(w, 3)
    s = prod(w)
    resize!(w, 40)
    for i in 4:40
        w[i] = 0.4w[i - 3] + x[mod1(i, length(x))]
    end
    s += sum(abs2, w)
    empty!(w)
    append!(w, x)
    return s * w[2]
end
@testset "resize_append" check_gradient(resized_workspace, wave(6))

# Block copies, overlapping copies and fills.
function block_copies(x)
    buf = zeros(12)
    copyto!(buf, 3, x, 1, 6)
    copyto!(buf, 5, buf, 3, 6)
    s = sum(i * buf[i]^2 for i in eachindex(buf))
    fill!(view(buf, 1:5), x[1] * x[2])
    return s + sum(cos, circshift(buf, 2) .* buf)
end
@testset "copyto_fill" check_gradient(block_copies, wave(6))

# A reshaped array shares memory with its parent.
function reshaped(x)
    y = copy(x)
    T = reshape(y, 2, 3, 2)
    T[2, :, 1] .*= T[1, :, 2]
    P = permutedims(T, (3, 1, 2))
    return sum(vec(P) .* y) + sum(abs2, dropdims(sum(P; dims = 2); dims = 2))
end
@testset "reshape_shared" check_gradient(reshaped, wave(12))

# Ragged array of arrays, with one row stored twice.
function difference_table(x)
    rows = [copy(x)]
    while length(rows[end]) > 1
        push!(rows, tanh.(diff(rows[end])))
    end
    push!(rows, rows[2])
    rows[end][1] *= x[1]
    return sum(r -> sum(abs2, r), rows)
end
@testset "ragged_arrays" check_gradient(difference_table, wave(6))

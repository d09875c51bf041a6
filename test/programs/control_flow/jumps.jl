# Control flow that is not a plain nest of loops.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

# The loop has two entries.
function irreducible(x)
    s, i = x[1], 1
    x[2] > 0 && @goto second
    @label first
    s = sin(s) * x[i]
    @label second
    s += x[i]^2
    i += 1
    i <= length(x) && @goto first
    return s
end
@testset "irreducible" check_gradient(irreducible, wave(5))
@testset "irreducible, other entry" check_gradient(irreducible, -wave(5))

function state_machine(x)
    y, i, buffer = 1.0, 0, x
    x[1] > 0 ? @goto(grow) : x[2] > 0 ? @goto(shrink) : @goto(mix)
    @label grow
    (i += 1) > length(x) && @goto done
    y += buffer[i]^2
    x[i] > 0 && @goto mix
    @label shrink
    (i += 1) > length(x) && @goto done
    y *= cos(buffer[i])
    x[i] > 0 && @goto grow
    @label mix
    buffer = buffer .* y
    isodd(i) ? @goto(grow) : @goto(shrink)
    @label done
    return y + buffer[1]
end
@testset "state_machine" check_gradient(state_machine, wave(7) ./ 2)

function leaves_a_nest(x)
    s = 0.0
    for i in eachindex(x)
        for j in i:-2:1, k in 1:j
            x[k] > 0.9 && continue
            s += x[i] * x[j] * cos(s + x[k])
            i + j + k == 11 && break
            i * j * k > 100 && @goto out
        end
        s > 50 && return s^2
    end
    @label out
    return s * x[1]
end
@testset "leaves_a_nest" check_gradient(leaves_a_nest, wave(7))
@testset "leaves_a_nest, at its end" check_gradient(leaves_a_nest, wave(3))

function odd_ranges(x)
    s, n = x[1], length(x)
    for i in (n + 1):n
        s *= x[i]
    end
    for stride in (3, -2, n), i in (stride > 0 ? (1:stride:n) : (n:stride:1)), j in 3:(i - 1)
        s = sin(s) + x[i] * x[j]
    end
    for i in 0x01:UInt8(n), j in Int32(i):Int32(-1):Int32(4)
        s = cos(s) * x[j] + x[i]
    end
    for i in (typemax(Int) - 2):typemax(Int)
        s *= x[typemax(Int) - i + 1]
    end
    for i in Int8(-128):Int8(127)
        s += sin(s * x[1]) / 100
    end
    return s
end
@testset "odd_ranges" check_unbatched(odd_ranges, wave(6))

function first_crossing(x, level)
    s = 0.0
    for (i, a) in enumerate(x)
        next = s + a^2
        next > level && return i + (level - s) / (next - s)
        s = next
    end
    return s
end
crossings(x) = sum(k -> first_crossing(x, k * x[1]), 1:6)
@testset "crossings" check_unbatched(crossings, wave(6))

ping!(v, i) = i == 0 ? v[1] : (v[i] *= v[1]; sin(pong!(v, i - 1)) * v[i])
pong!(v, i) = i == 0 ? 1.0 : ping!(copy(v), i - 1) + ping!(v, i ÷ 2) * v[i]
mutual_recursion(x) = ping!(copy(x), length(x))
@testset "mutual_recursion" check_gradient(mutual_recursion, wave(6))

function long_tuples(x)
    t = ntuple(i -> x[mod1(i, length(x))] * i, Val(40))
    table = ntuple(i -> 1 / i, Val(40))
    records = ntuple(i -> (i, x[i], Int8(i)), Val(4))
    s = 0.0
    for i in 1:3:40
        t = Base.setindex(t, sin(t[41 - i]), i)
        s += t[mod1(7i, 40)] * (isodd(i) ? table : t)[i] * records[mod1(i, 4)][2]
    end
    return s
end
@testset "long_tuples" check_unbatched(long_tuples, wave(5))

fifth(parts...) = parts[5]
long_splat(x) = fifth(ntuple(i -> x[mod1(i, end)]^2, Val(33))...)
@testset "long_splat" check_unbatched(long_splat, wave(5))

ranked(v) = sum(i * v[i]^2 for i in eachindex(v))
sorted(x) = ranked(sort(x)) + ranked(sort(x; rev = true, by = abs)) + partialsort(x, 3) + ranked(sort!(view(2x, 2:7)))
@testset "sorted, $n" for n in (10, 50)
    check_unbatched(sorted, [(-1)^i * mod(37i, 53) / 53 for i in 1:n])
end
@testset "sorted, 1000" begin
    x = wave(1000)
    expected = 2x .* invperm(sortperm(x))
    @test gradient(Reverse, ranked ∘ sort, x)[1] ≈ expected
end

function other_sorts(x)
    pairs = sort([(a, a^2) for a in x])
    return ranked(sort(x; alg = QuickSort)) +
        ranked(sort(x; alg = MergeSort)) +
        pairs[2][2] +
        ranked(vec(sort(reshape(x, 2, :); dims = 2)))
end
@testset "other_sorts" check_unbatched(other_sorts, [mod(37i, 53) / 53 for i in 1:50])

@testset "a float that equals a constant is still a variable" begin
    function scaled_sum(x)
        isone(x[1]) || return x[1] * (x[2] + x[3])
        total = 0.0
        for i in 2:3
            total += x[1] * x[i]
        end
        return total
    end
    between(x) = x[1] >= 1 && x[1] <= 1 ? sin(x[1]) * x[2] : sin(x[1]) * x[2] + 1.0e-30 * x[3]
    alike(x) = @fastmath x[1] == x[2] / 2 ? x[1] * x[2]^2 : x[1] * x[2]^2 + 1.0e-30 * x[3]
    for f in (scaled_sum, between, alike)
        check_unbatched(f, [1.0, 2.0, 3.0])
    end
end

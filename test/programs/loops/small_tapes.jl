# Loops for which reverse mode tapes little: their Jacobians are preaccumulated, their stores are undone, or they skip a
# branch that tapes much.

using EnzymeRS, Test, Main.Support

tape_bytes(f, args...) = parse(Int, match(r"\d+", sprint(EnzymeRS.tape_report, Reverse, f, args...)).match)
check_reverse(f, x) = @test gradient(Reverse, f, x)[1] ≈ finite_gradient(f, x) rtol = 1.0e-6

function predators(x, steps = 50)
    u, v, total = 1.0, x[4], 0.0
    for step in 1:steps
        for _ in 1:step % 3
            u, v = u + 0.01 * (x[4] - v) * u, v + 0.01 * (u - 1) * v
        end
        u > 1.0e6 && break
        total += u > v ? log(u) / x[1] : x[2] * v
    end
    return total * x[3] + u
end

function pendulum(x, steps = 50)
    angle, speed = x[1], 0.0
    for _ in 1:steps
        speed -= 0.01 * (x[2] * sin(angle) + x[3] * speed)
        angle += 0.01 * speed
    end
    return angle * speed
end

@testset "loops with few inputs" begin
    check_reverse(predators, [1.5, 0.7, 0.4, 1.1])
    check_gradient(pendulum, [0.5, 9.8, 0.1]; widths = (), split_forward = false)
    x, v = [0.5, 9.8, 0.1], [1.0, 2.0, 3.0]
    @test hvp(pendulum, x, v) ≈ finite_jacobian(x -> gradient(Reverse, pendulum, x)[1], x) * v rtol = 1.0e-6
    @test tape_bytes(pendulum, [0.5, 9.8, 0.1], Const(10_000)) == 0
end

@testset "a result of the loop that overflows, and is then absorbed or not used" begin
    function diverging(a, b)
        u, v, s = a, a, 0.0
        for i in 1:20
            u, v, s = u * u, v * v + b, s + b * sin(i * b) + 1 / (1 + exp(1000a * i))
        end
        return b > 5 ? v : s + 1 / u
    end
    @test collect(gradient(Reverse, diverging, 2.0, 0.5)) ≈ [0, sum(i -> sin(i / 2) + i / 2 * cos(i / 2), 1:20)]
end

const NEIGHBOURS = [mod1(i + shift, 40) for shift in (-7, -1, 0, 1, 5, 7), i in 1:40]

# `u` is read six times for each time that it is written. Two elements are written twice, and some not at all.
function relaxed(x, steps = 4, restarts = false)
    u, v = copy(x), zero(x)
    for step in 1:steps
        for i in eachindex(u)
            total = 0.0
            for k in 1:6
                distance = u[NEIGHBOURS[k, i]] - x[i]
                abs(distance) < 0.9 && (total += distance^3)
            end
            v[i] = total
        end
        for i in 1:42
            (i + step) % 5 == 0 || (u[mod1(i, 40)] += 0.1 * v[mod1(i, 40)] * u[mod1(i + 1, 40)])
        end
        restarts isa Val && step == 2 && copyto!(u, 1, x, 3, 10)
    end
    return restarts === nothing ? u : sum(abs2, u)
end

@testset "an array that is read more often than it is written" begin
    x = wave(40)
    check_gradient(relaxed, x; widths = (), split_forward = false)
    @test tape_bytes(relaxed, x, Const(100)) < 100 * 40 * 6 * 8
    check_reverse(x -> relaxed(x, 4, Val(true)), x)
    # An array that the caller gets keeps its last values.
    kept = Ref(x)
    keeping(x) = (kept[] = relaxed(x, 4, nothing); sum(kept[]))
    @test finite_gradient(keeping, x) ≈ gradient(Reverse, keeping, x)[1] rtol = 1.0e-6
    @test kept[] == relaxed(x, 4, nothing)
end

@noinline function mix!(u, history, is_due)
    if is_due
        Base.Cartesian.@nexprs 12 i -> u[1 + i % 2] = sin(u[1] * u[2] + i)
        u[1] > 0 && push!(history, u .* u[2])
    end
    return nothing
end

function rarely_mixed(x, period = 3, steps = 20)
    u, history = copy(x), [x]
    foreach(step -> mix!(u, history, step % period == 0), 1:steps)
    return sum(sum, history) + u[1] * u[2]
end

@testset "a large branch is taped only where it is taken" begin
    check_reverse(rarely_mixed, [0.3, 0.8])
    @test tape_bytes(rarely_mixed, [0.3, 0.8], Const(1000), Const(1000)) < 40_000
end

@noinline function diffuse!(new, old, conductivity, columns)
    for j in columns, i in 2:(size(old, 1) - 1)
        flux = zero(eltype(old))
        for d in 1:2
            di, dj = Int(d == 1), Int(d == 2)
            @inbounds flux += conductivity[i, j] * old[i - di, j - dj] +
                conductivity[i + di, j + dj] * old[i + di, j + dj]
        end
        @inbounds new[i, j] = 0.2flux * old[i, j]
    end
    return nothing
end

# `target` may give the sweep its input or its coefficients to write to, under another name.
function diffused(x, steps, columns, target, is_changed)
    old, new, conductivity = copy(x), copy(x), copy(x)
    for step in 1:steps
        Base.inferencebarrier(diffuse!)((new, old, conductivity)[target], old, conductivity, columns)
        is_changed && (conductivity[end - 1, end - 1] *= 1.5)
        old, new = new, old
    end
    return sum(old) + sum(conductivity)
end

@testset "a stencil's arrays are copied, and equal copies are shared" begin
    x, v = 1 .+ reshape(wave(40 * 30), 40, 30) / 4, reshape(cos.(1:1200), 40, 30)
    for case in ((2:29, 1, false), (2:29, 1, true), (2:29, 2, false), (2:29, 3, false), (2:2, 1, true), (2:1, 1, true))
        slope = imag(diffused(x + 1.0e-30im * v, 3, case...)) / 1.0e-30
        @test sum(gradient(Reverse, diffused, x, Const(3), map(Const, case)...)[1] .* v) ≈ slope rtol = 1.0e-10
    end
    replayed = with_least_budget(() -> gradient(Reverse, diffused, x, Const(12), map(Const, (2:29, 1, true))...)[1])
    @test replayed ≈ gradient(Reverse, diffused, x, Const(12), map(Const, (2:29, 1, true))...)[1] rtol = 1.0e-12
    bytes(case...) = tape_bytes(diffused, x, Const(20), map(Const, case)...) / (20sizeof(x))
    @test bytes(2:29, 1, false) < 1.6
    @test bytes(2:29, 1, true) < 2.6
    @test bytes(2:2, 1, true) < 0.9
end

function limited(x, passes = 1)
    u = copy(x)
    for _ in 1:passes, i in 2:(length(u) - 1)
        a, b, c = u[i - 1], u[i], u[i > 20 ? i ÷ 3 : i + 1]
        Base.Cartesian.@nexprs 3 k -> begin
            if a > b
                b > c ? (u[i] = a / 2 + c / 4) : (u[i - 1] = b / 3)
            else
                a > c ? (u[i + 1] = c / 2 - a) : (u[i] = 0.9b)
            end
            a, b, c = c + k / 8, a, b
        end
    end
    return sum(abs2, u)
end

@testset "the flags of a loop's branches share a word" begin
    check_reverse(limited, wave(40))
    @test tape_bytes(limited, wave(1000), Const(4)) < 4 * 1000 * 7
end

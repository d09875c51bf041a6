# Objects that are passed, returned, resized and shared.

using EnzymeRS, Test, Main.Support

struct State
    position::Vector{Float64}
    time::Float64
    velocity::Vector{Float64}
    steps::Vector{Int}
end

@noinline function advance(state::State, dt)
    velocity = state.velocity .- dt .* sin.(state.position)
    GC.gc(false)
    return State(state.position .+ dt .* velocity, state.time + dt, velocity, [state.steps; 1])
end
@noinline function both(state::State, dt)
    next = advance(state, dt)
    GC.gc(false)
    return next, advance(next, -dt / 2), view(next.position, 1:2)
end
function collected_midway(x)
    state, s = State(x, 0.0, 2x, Int[]), 0.0
    for _ in 1:2
        other, state, part = both(advance(state, x[1]), x[2])
        GC.gc(false)
        foreach(_ -> fill(NaN, length(x)), 1:50)
        s += sum(other.velocity) * part[2]
    end
    return s + sum(state.position) * state.time * length(state.steps)
end
@testset "collected_midway" check_gradient(collected_midway, wave(3); widths = (3,), repeats = 2)

mutable struct Link
    value::Float64
    cache::Vector{Float64}
    next::Link
    Link(value) = new(value)
end
struct Partial
    value::Float64
    rest::Vector{Float64}
    Partial(value) = new(value)
    Partial(value, rest) = new(value, rest)
end
@noinline partial(x, i) = isodd(i) ? Partial(x[i]) : Partial(x[i], x.^2)
function undefined_fields(x)
    head = Link(x[1])
    for a in x
        link = Link(a * head.value)
        link.next = head
        a > 0 && (link.cache = a .* x)
        head = link
    end
    s = 0.0
    while isdefined(head, :next)
        s += isdefined(head, :cache) ? head.cache[2] : head.value
        head = head.next
    end
    slots = Vector{Partial}(undef, 5)
    for i in 1:3
        slots[i] = partial(x, i)
    end
    for i in 1:5
        isassigned(slots, i) && (s += isdefined(slots[i], :rest) ? slots[i].rest[1] : slots[i].value^2)
    end
    return s
end
@testset "undefined_fields" check_gradient(undefined_fields, wave(4))

mutable struct Buffers
    now::Vector{Float64}
    before::Vector{Float64}
    gain::Float64
    count::Int
end
function leapfrog!(b::Buffers)
    for _ in 1:3
        b.before .= b.gain .* b.now .- sin.(b.before)
        b.now, b.before = b.before, b.now
        b.gain *= b.now[1]
        b.count += 1
    end
    return sum(abs2, b.now) * b.gain
end
buffers(x) = Buffers(x[1:2], x[3:4], x[5], 0)

@testset "an argument whose arrays are swapped" begin
    x = wave(5)
    expected = finite_gradient(leapfrog! ∘ buffers, x)
    shadow = buffers(zero(x))
    now, before = shadow.now, shadow.before
    autodiff(Reverse, leapfrog!, Active, Duplicated(buffers(x), shadow))
    @test [now; before; shadow.gain] ≈ expected
    @test autodiff(Forward, leapfrog!, Duplicated(buffers(x), buffers(ones(5))))[1] ≈ sum(expected)
end

function grow!(v)
    for i in 1:40
        push!(v, sin(v[i] * v[end]))
    end
    pushfirst!(v, pop!(v)^2)
    deleteat!(insert!(v, 3, v[1] * v[2]), 5:7)
    return sum(abs2, resize!(append!(v, v[1:3]), 30))
end
@testset "resized copy" check_gradient(grow! ∘ copy, wave(3))
@testset "an argument that is resized" begin
    x = wave(3)
    expected = finite_gradient(grow! ∘ copy, x)
    primal, shadow = copy(x), ones(3)
    @test autodiff(Forward, grow!, Duplicated(primal, shadow))[1] ≈ sum(expected)
    @test shadow ≈ finite_jacobian(x -> (v = copy(x); grow!(v); v), x) * ones(3)
    @test gradient(Reverse, grow!, copy(x))[1] ≈ expected
end

function smooth!(y, x)
    for i in eachindex(x)
        y[i] = x[i] * x[mod1(i - 1, end)] + sin(y[i])
    end
    return nothing
end
@testset "seeds of an output" begin
    x, y, seed = wave(4), wave(4; shift = 1.0), [1.0, -2.0, 0.5, 3.0]
    dx, dy = ones(4), copy(seed)
    autodiff(Reverse, smooth!, Const, Duplicated(copy(y), dy), Duplicated(x, dx))
    @test dx ≈ 1 .+ finite_jacobian(x -> (z = copy(y); smooth!(z, x); z), x)' * seed
    @test dy ≈ seed .* cos.(y)

    jacobian = finite_jacobian(x -> (z = copy(x); smooth!(z, z); z), x)
    for (mode, expected) in ((Reverse, jacobian' * seed), (Forward, jacobian * seed))
        same = Duplicated(copy(x), copy(seed))
        autodiff(mode, smooth!, Const, same, same)
        @test same.dval ≈ expected
    end
end

function with_scratch(x, data, scratch)
    s = 0.0
    for k in 1:3
        source = isodd(k) ? x : data
        smooth!(scratch, source)
        s += sum(i -> scratch[i] * data[i], eachindex(data))
    end
    return s + sum(prod, [x, data, scratch])
end
@testset "constant data and scratch" begin
    x, data = wave(4), wave(4; shift = 2.0)
    expected = finite_gradient(x -> with_scratch(x, data, zeros(4)), x)
    for mode in (Forward, Reverse)
        scratch = zeros(4)
        f(x) = with_scratch(x, data, fill!(scratch, 0))
        @test gradient(mode, f, x)[1] ≈ expected
    end
    @test gradient(Reverse, with_scratch, x, Const(data), Const(zeros(4)))[1] ≈ expected
    @test data == wave(4; shift = 2.0)
end

function frozen_parts(x, scratch)
    scratch .= 2 .* x
    state = ignore_derivatives(State(3x, x[1], x, Int[]))
    weights = ignore_derivatives(x) .+ ignore_derivatives(scratch) .+ state.position .+ state.velocity .+ state.time
    # Here a constant and an active array take the same path.
    weights .+= sum([ignore_derivatives(scratch), x]) .- x .- 2 .* ignore_derivatives(x)
    return sum(weights .* x) + sum(scratch) + ignore_derivatives(Ref(x[2]))[] + sum(ignore_derivatives(view(x, 1:2)))
end
@testset "ignore_derivatives, $mode" for mode in (Forward, Reverse)
    x, scratch = wave(3), zeros(3)
    @test gradient(mode, x -> frozen_parts(x, scratch), x)[1] ≈ 7x .+ x[1] .+ 2
    @test gradient(mode, x -> frozen_parts(x, zero(x)), x)[1] ≈ 7x .+ x[1] .+ 2
end

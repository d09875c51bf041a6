# Tuples, structs and closures.

using Test, Main.Support

# A call that is not inlined returns a struct holding arrays and floats.
struct Fit
    slope::Float64
    residuals::Vector{Float64}
    dof::Int
    rss::Float64
end
@noinline function fit_line(y)
    t = 1:length(y)
    slope = sum(t .* y) / sum(abs2, t)
    r = y .- slope .* t
    return Fit(slope, r, length(y) - 1, sum(abs2, r))
end
@noinline score(f::Fit) = f.slope^2 + f.rss / f.dof + f.residuals[2] * f.slope
@testset "noinline_mixed_struct" check_gradient(x -> score(fit_line(x)), wave(7; shift = 1.0))

# Three-vectors as tuples.
cross3(a, b) = (a[2] * b[3] - a[3] * b[2], a[3] * b[1] - a[1] * b[3], a[1] * b[2] - a[2] * b[1])
function tuple_geometry(x)
    a = ntuple(i -> x[i], Val(3))
    b = ntuple(i -> x[i + 3], Val(3))
    n = cross3(a, a .+ 2 .* b)
    s = sqrt(sum(abs2, n))
    for k in 1:3
        s += k * n[k] * b[mod1(k + 1, 3)]
    end
    return s
end
@testset "tuple_geometry" check_gradient(tuple_geometry, wave(6) .+ (1:6) ./ 5)

# Parameters in nested NamedTuples.
growth(p, t) = p.cap / (1 + exp(-p.rate * (t - p.timing.mid))) + p.offsets[t]
function namedtuple_params(x)
    base = (cap = x[1], rate = 1.0, timing = (mid = x[3], n = 3), offsets = x[4:6])
    p = merge(base, (rate = x[2],))
    (; cap, timing) = p
    return sum(t -> growth(p, t)^2, 1:timing.n) / cap
end
@testset "namedtuple_params" check_gradient(namedtuple_params, [4.0, 0.8, 1.7, 0.1, -0.2, 0.3])

# Running moments in a mutable struct.
mutable struct Moments
    n::Int
    mean::Float64
    m2::Float64
end
@noinline function observe!(m::Moments, v)
    m.n += 1
    d = v - m.mean
    m.mean += d / m.n
    m.m2 += d * (v - m.mean)
    return m
end
function running_moments(x)
    m = Moments(0, 0.0, 0.0)
    foreach(v -> observe!(m, v), x)
    return m.mean / sqrt(m.m2 / (m.n - 1))
end
@testset "mutable_struct" check_gradient(running_moments, wave(9; shift = 0.5))

# A closure whose captured fields have different sizes and alignments.
@noinline function make_profile(mirror::Bool, width::Float32, amp::Float64, phase::Rational{Int}, centre::Float64)
    return t -> begin
        s = (mirror ? -t : t) - centre
        amp * exp(-(s / width)^2) * cos(s + phase)
    end
end
@noinline sample_profile(g, n) = sum(i -> g(i / n), 1:n)
function padded_closure(x)
    g = make_profile(true, 1.5f0, x[1], 1 // 3, x[2])
    h = make_profile(false, 0.75f0, x[3], 2 // 5, x[1] * x[2])
    return sample_profile(t -> g(t) * h(t) + g(x[3] * t), 6)
end
@testset "closure_padding" check_gradient(padded_closure, [1.2, -0.3, 0.8])

# An array of structs with padding between the fields.
struct Site
    fixed::Bool
    charge::Float64
    radius::Float32
    pos::NTuple{2, Float64}
    kind::Int8
end
function site_energy(x)
    sites = [Site(isodd(i), x[3i - 2], 0.25f0 * i, (x[3i - 1], x[3i]), i % 2) for i in 1:4]
    moved = copy(sites)
    moved[2], moved[3] = moved[3], moved[2]
    E = 0.0
    for (a, b) in zip(sites, reverse(moved))
        d2 = sum(abs2, a.pos .- b.pos) + a.radius
        E += (a.fixed ? 2 : 1) * a.charge * b.charge / sqrt(d2) + a.kind * d2
    end
    return E
end
@testset "array_of_padded_structs" check_gradient(site_energy, wave(12))

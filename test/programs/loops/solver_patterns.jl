# Two patterns from flow solvers: padded closures that are copied, and loop bounds that the
# reverse sweep needs after their sources have been overwritten.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

abstract type Shape end

struct Body{F, G} <: Shape
    distance::F
    motion::G
end

mutable struct Simulation
    body::Shape
    samples::Vector{Float64}
    function Simulation(count::Int; body::Shape, time::Float64 = 0.5)
        return new(body, [body.distance(i / count) * body.motion(time) for i in 1:count])
    end
end

# Each `Bool` is followed by seven bytes of padding, and the `Float32` by four.
function waveform(mirrored::Bool, order, scale, phase, shift, offset, pivot, centre)
    return function (x)
        wave = (mirrored ? -x : x)^order * scale + sin(phase * x + shift) * offset
        return wave * pivot[1] + pivot[2] * x + centre[1] * wave^2 - centre[2]
    end
end

switched(enabled::Bool, inner) = x -> enabled ? inner(x) : zero(x)

function padded_body(scale::Float32, phase::Float64, offset::Float64)
    inner = waveform(true, 2, scale, phase, 3, offset, (2 // 3, 1 // 3), (3 // 4, 5 // 2))
    return Body(switched(true, inner), switched(true, inner))
end

function simulate(body::Body)
    simulation = Base.inferencebarrier(Simulation)(4; body)
    return (sum(abs2, simulation.samples) + simulation.body.motion(0.3))::Float64
end

simulate(x::Vector{Float64}) = simulate(padded_body(Float32(x[1]), x[2], x[3]))

@testset "padded closures" begin
    x = [0.75, 1.3, -0.4]
    body = padded_body(Float32(x[1]), x[2], x[3])
    pair = NTuple{2, Rational{Int64}}
    inner = body.distance.inner
    @test fieldtypes(typeof(body.distance)) == (Bool, typeof(inner))
    @test fieldtypes(typeof(inner)) == (Bool, Int64, Float32, Float64, Int64, Float64, pair, pair)

    check_gradient(simulate, x; rtol = 1.0e-4)

    # As an `Active` keyword argument, each copy of the closure gets its own part.
    with_keywords(options) = sum(abs2, Core.kwcall(options, Base.inferencebarrier(Simulation), 4).samples)::Float64
    ((adjoint,),) = autodiff(Reverse, with_keywords, Active, Active((; body)))
    for field in (:distance, :motion)
        expected = finite_gradient(x; step = 4.0e-3) do x
            moved = padded_body(Float32(x[1]), x[2], x[3]).distance
            fixed = body.distance
            changed = field === :distance ? Body(moved, fixed) : Body(fixed, moved)
            return with_keywords((; body = changed))
        end
        (; scale, phase, offset) = getfield(adjoint.body, field).inner
        @test [scale, phase, offset] ≈ expected rtol = 1.0e-4
    end
end

"The fine faces, normal to `direction`, that make up the face of the coarse cell `I`."
@inline function fine_faces(I::CartesianIndex{2}, direction::Int)
    first = 2I - 2oneunit(I)
    return first:(first + CartesianIndex(ntuple(d -> Int(d != direction), 2)))
end

@fastmath @inline function face_sum(I::CartesianIndex{2}, direction::Int, fine)
    total = zero(eltype(fine))
    for J in fine_faces(I, direction)
        total += @inbounds fine[J, direction]^2
    end
    return total / 2
end

@noinline function restrict_faces!(coarse, fine; directions)
    interior = CartesianIndices(map(n -> 2:(n - 1), Base.front(size(coarse))))
    for direction in directions
        @simd for I in interior
            @inbounds coarse[I, direction] = face_sum(I, direction, fine)
        end
    end
    return nothing
end

restrict!(coarse, fine, directions) = restrict_faces!(coarse, fine; directions)

function restrict_dynamically!(coarse, fine, directions)
    Base.inferencebarrier(restrict_faces!)(coarse, fine; directions)
    return nothing
end

@testset "multigrid restriction by $f" for f in (restrict!, restrict_dynamically!)
    field(dims...) = reshape(Float32.(wave(prod(dims))), dims)
    fine, seed, directions = field(18, 10, 2), field(10, 6, 2), [2, 1]
    expected, untouched = zero(fine), copy(seed)
    for direction in directions, I in CartesianIndices((2:9, 2:5))
        untouched[I, direction] = 0
        for J in fine_faces(I, direction)
            expected[J, direction] += seed[I, direction] * fine[J, direction]
        end
    end

    arguments = (Duplicated(zero(seed), copy(seed)), Duplicated(fine, zero(fine)), Const(directions))
    mode = ReverseSplitModified(ReverseSplitNoPrimal, Val((true, true, true, true)))
    forward, backward = autodiff_thunk(mode, Const{typeof(f)}, Const, typeof.(arguments)...)
    tape, = forward(Const(f), arguments...)
    fill!(arguments[1].val, NaN)
    fill!(fine, NaN)
    empty!(fill!(directions, -1000))
    GC.gc()
    backward(Const(f), arguments..., tape)
    @test arguments[2].dval ≈ expected
    @test arguments[1].dval == untouched
end

# In a callee, a load is the same in each iteration only if no caller can alias it with a store.
@noinline function feed!(out, source, x)
    for i in eachindex(x)
        out[1] = source[1] * x[i]
    end
    return out[1]
end
fed_back(x) = (a = [x[1]]; feed!(a, a, x) + feed!([0.0], a, x))
@testset "a callee whose arguments alias" check_unbatched(fed_back, wave(4; shift = 1.5))

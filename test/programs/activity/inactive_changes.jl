# Functions that are declared inactive, and that change objects which have shadows.
# Bounds checks: forced

using EnzymeRS, LinearAlgebra, Test
using Main.Support

"Declares the function inactive for all arguments."
macro inactive(definition)
    name = definition.args[1].args[1]
    return esc(:($definition; EnzymeRules.inactive(::typeof($name), _...) = nothing))
end

@inactive note!(list, v) = (push!(list, v); nothing)
@inactive note_first!(list, v) = (pushfirst!(list, v); nothing)
@inactive drop!(list, i) = (deleteat!(list, i); nothing)
@inactive clear!(list) = (empty!(list); nothing)

weighted(list) = sum(i * list[i]^2 for i in eachindex(list))

function grown(x)
    list = [x[1]]
    foreach(_ -> note!(list, 1.0), 1:500)
    return sum(abs2, list) * x[1]
end

@testset "resized arrays keep the derivatives of the elements that stay" begin
    check_gradient(grown, [2.0])
    for x in (wave(5), ones(5))
        check_unbatched(x) do x
            list = 2x
            foreach(i -> note_first!(list, 0.25i), 1:40)
            drop!(list, 1)
            drop!(list, length(list))
            return weighted(list)
        end
    end
    check_unbatched(x -> (list = 2x; drop!(list, 3); weighted(list)), wave(5))
    check_unbatched(x -> (list = 2x; clear!(list); note!(list, 1.0); push!(list, x[1]); weighted(list)), wave(3))
    check_unbatched(x -> (list = Any[x[1], 2x]; foreach(i -> note!(list, [1.0i]), 1:30); sum(sum, list)^2), wave(2))
    @test hvp(grown, [2.0], [1.0]) ≈ [12.0]
end

mutable struct State
    u::Vector{Float64}
    v::Vector{Float64}
    time::Float64
    steps::Int
end

@inactive reset!(s) = (s.u[1] = 5.0; s.time = 0.25; s.steps += 1; s)
@inactive enlarge!(s) = (s.v = ones(100); nothing)
@inactive exchange!(s) = ((s.u, s.v) = (s.v, s.u); nothing)
@inactive record!(table, key) = (table[key] = 1.0; nothing)
@inactive fail_after!(list) = (append!(list, 1.0:50.0); error("stopped"))

@testset "what is written is a constant" begin
    check_unbatched(wave(3); split_forward = true) do x
        s = State(2x, 3x, x[1], 0)
        before = s.time * s.u[1]
        same = reset!(s)
        same.u[2] *= x[3]
        return before + weighted(s.u) * s.time
    end
    check_unbatched(x -> (s = State(2x, 3x, 0, 0); enlarge!(s); s.v[100] = x[1]; weighted(s.v)), wave(2))
    check_unbatched(x -> (s = State(2x, [x[1]], 0, 0); exchange!(s); weighted(s.v) * s.u[1]), wave(3))
    check_unbatched(ones(2)) do x
        table = Dict(1 => x[1], 2 => x[2])
        foreach(key -> record!(table, key), 3:100)
        return sum(key * value^2 for (key, value) in table)
    end
    check_unbatched(
        x -> (
            list = 2x;
            try
                fail_after!(list)
            catch
            end;
            weighted(list)
        ),
        wave(2);
        split_forward = true,
    )
end

const LOG, REGISTRY = Float64[], Ref{Any}()
untyped_log = Float64[]

@inactive log_value!(v) = (push!(LOG, v); nothing)
@inactive log_untyped!(v) = (push!(untyped_log, v); nothing)
@inactive register!(list) = (REGISTRY[] = list; nothing)
@inactive extend_registered!() = (append!(REGISTRY[], (1:200) / 1000); nothing)

@testset "objects that are reached through globals" begin
    check_unbatched(x -> (push!(empty!(LOG), x[1]); foreach(log_value!, (1:200) / 1000); weighted(LOG)), [2.0])
    check_unbatched([2.0]; split_forward = true) do x
        push!(empty!(untyped_log), x[1])
        foreach(log_untyped!, (1:200) / 1000)
        return weighted(untyped_log)::Float64
    end
    check_unbatched(x -> (list = 2x; register!(list); extend_registered!(); weighted(list) * x[1]), wave(2))
end

@inactive largest(x) = argmax(x)
@inactive stop(x) = x
@inactive counted(x, calls) = (calls[1] += 1; length(x))
const CALLS = [0]

@testset "a call that changes no floats costs nothing" begin
    f = x -> x[largest(x)]^2 * counted(x, CALLS) + stop(x)[1]
    x, dx = [1.0, 3.0], zeros(2)
    @test gradient(Reverse, f, x) == ([0.0, 12.0],)
    @test allocations(gradient!, Reverse, dx, x -> x[largest(x)]^2 * counted(x, CALLS), x) == 0
end

@inactive set_first!(list, v) = (list[1] = v; nothing)
@inactive set_time!(s, v) = (s.time = v; nothing)
@noinline blank!(list) = fill!(list, 0)
@inactive blank_any!(holder) = (println(devnull, "blank"); blank!(holder[]); nothing)
@inactive copy_over!(list, other) = (copyto!(list, 2, other, 1, 1); nothing)
@inactive keep_positive!(list) = (filter!(>(0), list); nothing)

@testset "a float that is overwritten with its own value is a constant too" begin
    check_unbatched(x -> (list = 2x; set_first!(list, 2.0); weighted(list)), ones(2))
    check_unbatched(x -> (list = Any[x[1], x[2]]; set_first!(list, 1.0); weighted(list)::Float64), ones(2))
    check_unbatched(x -> (s = State(x, x, x[1], 0); set_time!(s, 1.0); s.time * x[2]), ones(2))
    check_unbatched(x -> (list = x .- 1; blank_any!(Ref{Any}(list)); sum(list) + x[1]), ones(2))
    check_unbatched(x -> (list = copy(x); copy_over!(list, [1.0]); weighted(list)), ones(3))
    # Equal elements move, or are stored where they were.
    check_unbatched(x -> (list = 2x; drop!(list, 2); drop!(list, 5); weighted(list)), ones(7))
    check_unbatched(x -> (list = 2x; keep_positive!(list); weighted(list)), [1.0, 1.0, -1.0, 1.0])
end

@inactive stash!(holder, list) = (holder[](list); nothing)
const STASH = Ref{Any}(list -> REGISTRY[] = list)
@inactive extend_stashed!(holder) = (holder[](); nothing)

function resized_alias(alias, x)
    list = 2x
    append!(alias(list), 1.0:500.0)
    return sum(abs2, list)
end

function alias_of_resized(x)
    list = 2x
    either = Any[ignore_derivatives(list), x]
    append!(list, 1.0:500.0)
    return (sum(abs2, either[1]) * x[1])::Float64
end

function filled_alias(x)
    table = Dict(1 => 2x)
    other = stop(table)
    other[2] = [1.0]
    return table[1][1] * table[2][1]
end

function stashed(x)
    list = 2x
    stash!(STASH, list)
    extend_stashed!(Ref{Any}(() -> append!(REGISTRY[], 1.0:500.0)))
    return sum(abs2, list)
end

mutable struct Holder{T}
    value::T
end

# The front end does not see that this gives an alias.
@noinline hidden(x) = stop(x)

@testset "a shadow that has fallen behind its object is never used" begin
    programs = (
        x -> resized_alias(stop, x),
        x -> resized_alias(ignore_derivatives, x),
        x -> resized_alias(list -> Base.inferencebarrier(stop)(list), x)::Float64,
        alias_of_resized,
        filled_alias,
        stashed,
        x -> (h = Holder(x * x'); hidden(h).value = ones(2, 100_000); sum(h.value)),
        x -> (h = Holder{Any}(x[1]); hidden(h).value = ones(100_000); sum(h.value::Vector{Float64})),
    )
    for f in programs, mode in (Forward, Reverse)
        @test occursin("no longer has the size", refusal(() -> gradient(mode, f, [1.0, 2.0])))
    end
    growing = x -> (list = 2x; foreach(_ -> push!(list, x[1] * length(ignore_derivatives(list))), 1:20); sum(list))
    check_gradient(growing, wave(2))
end

@noinline clip!(list) = (list[1] = 0.0; nothing)
@noinline first_part(list) = view(hidden(list), 1:1)
const KEPT = Ref(zeros(2))
@noinline clip_kept!() = clip!(KEPT[])
@noinline keep!(s, list) = (s.v = ignore_derivatives(list); nothing)

@testset "floats that are written under a second name" begin
    programs = (
        x -> (list = 2x; clip!(ignore_derivatives(list)); sum(list)),
        x -> (s = State(x, x, x[1], 0); stop(s).time = 1.0; s.time),
    )
    for f in programs, mode in (Forward, Reverse)
        @test occursin("under their first name", refusal(() -> gradient(mode, f, [1.0, 2.0])))
    end
    indirect = (
        x -> (list = 2x; clip!(first_part(list)); sum(list)),
        x -> (list = 2x; KEPT[] = stop(list); clip_kept!(); sum(list)),
        x -> (list = 2x; mul!(stop(list), [1.0 0.0; 1.0 1.0], [1.0, 2.0]); sum(list)),
        x -> (list = 2x; s = State(x, x, 0, 0); keep!(s, list); s.v[1] = 0; sum(list)),
        x -> (list = 2x; Base.inferencebarrier(clip!)(stop(list)); sum(list)),
    )
    for f in indirect
        @test occursin("under their first name", refusal(() -> gradient(Reverse, f, [1.0, 2.0])))
    end
    # The old derivative is not used again.
    check_unbatched(wave(2); split_forward = true) do x
        s = State(2x, 3x, x[1], 0)
        v = ignore_derivatives(s).v
        v .= x.^2
        return weighted(s.u) * s.time + sum(v)
    end
end

dispatched(f) = Base.inferencebarrier(f)
@noinline keep_globally!(list) = (KEPT[] = stop(list); nothing)

@testset "a second name that run-time dispatch makes" begin
    returned = x -> (list = 2x; clip!(dispatched(stop)(list)::Vector{Float64}); sum(list))
    @test occursin("under their first name", refusal(() -> gradient(Forward, returned, [1.0, 2.0])))
    stored = x -> (list = 2x; s = State(x, x, 0, 0); dispatched(() -> keep!(s, list))(); s.v[1] = 0; sum(list))
    for f in (returned, stored, x -> (list = 2x; dispatched(keep_globally!)(list); clip_kept!(); sum(list)))
        @test occursin("under their first name", refusal(() -> gradient(Reverse, f, [1.0, 2.0])))
    end
    function only_read(x)
        list, s = 2x, State(x, x, 0, 0)
        dispatched(keep!)(s, list)
        list .*= s.v
        s.v = [1.0]
        return sum(list)
    end
    @test gradient(Reverse, only_read, [1.0, 2.0]) == ([4, 8],)
end

@inactive wipe(list) = (ccall(:bzero, Cvoid, (Ptr{Float64}, Csize_t), list, 8length(list)); nothing)
@inactive wipe!(list) = wipe(list)
@inactive double!(list) = (BLAS.scal!(2.0, list); nothing)
@inactive product!(y, A, v) = (BLAS.gemv!('N', 1.0, A, v, 0.0, y); nothing)

@testset "a store of the same value by C" begin
    is_refused(mode, f, x) = occursin("C code or another task", refusal(() -> gradient(mode, f, x)))
    partly_zero = x -> (list = x .- 1; wipe(list); sum(list))
    @test is_refused(Forward, partly_zero, [1.0, 2.0]) && is_refused(Reverse, partly_zero, [1.0, 2.0])
    @test is_refused(Reverse, x -> (list = x .- 1; wipe!(list); sum(list)), ones(2))
    @test is_refused(Reverse, x -> (list = 2x; product!(list, [2.0;;], [1.0]); sum(list)), ones(1))
    function harmless(x)
        list, scratch = x .- 1, zeros(2)
        double!(view(list, 1:1))
        product!(scratch, zeros(2, 2), list)
        return sum(list .+ scratch)
    end
    @test gradient(Reverse, harmless, ones(2)) == ([0, 1],)
end

@noinline clip_below!(list, depth) = (depth == 0 ? clip!(list) : clip_below!(list, depth - 1); nothing)
@inactive clip_in_task!(list) = wait(Threads.@spawn clip_below!(list, 20))

@testset "a store of the same value, by a task and deep in its calls" begin
    @test gradient(Reverse, x -> (list = 2x; clip_in_task!(list); sum(list)), [0.0, 1.0]) == ([0, 2],)
end

@testset "an argument does not grow into capacity that its shadow lacks" begin
    extend! = x -> (push!(x, 2x[1]); x[2])
    roomy() = sizehint!([1.0], 100)
    @test occursin("no longer has the size", refusal(() -> autodiff(Forward, extend!, Duplicated(roomy(), [1.0]))))
    @test autodiff(Forward, extend!, Duplicated([1.0], roomy())) == (2.0,)
    @test gradient(Reverse, extend!, roomy()) == ([2.0],)
end

# Inactive functions that let C or an older task work on an active array. A store of the same bits cannot be seen there.

using EnzymeRS, LinearAlgebra, Test, Main.Support
using EnzymeRS: EnzymeRules

"Calls `f` on zeros that have a derivative."
on_zeros(f) = x -> (list = x .- 1; f(list); sum(list))

is_refused(mode, f) = occursin("C code or another task", refusal(() -> gradient(mode, on_zeros(f), ones(2))))
keeps_slopes(mode, f) = collect(gradient(mode, on_zeros(f), ones(2))[1]) == [1, 1]

wipe(list) = (ccall(:bzero, Cvoid, (Ptr{Float64}, Csize_t), list, 8length(list)); nothing)
wipe_copy(list) = wipe(copy(list))
compare(list) = ccall(:memcmp, Cint, (Ptr{Float64}, Ptr{Float64}, Csize_t), list, list, 8)
measure(list) = ccall(:strnlen, Csize_t, (Ptr{Float64}, Csize_t), list, 8)
@noinline transfer(to, from) = ccall(:bcopy, Cvoid, (Ptr{Float64}, Ptr{Float64}, Csize_t), from, to, 8length(from))
assign(to, from) = transfer(to, from)
factorise(matrix) = (cholesky!(matrix); nothing)

const PATH = joinpath(mktempdir(), "floats")
save(list) = (write(PATH, list); println(devnull, norm(list)))
load(list) = (read!(PATH, list); nothing)

"Reads zeros into `list` through a struct that has its address."
function scatter(list)
    open("/dev/zero") do io
        GC.@preserve list ccall(
            :readv,
            Cssize_t,
            (Cint, Ref{Tuple{Ptr{Float64}, Csize_t}}, Cint),
            fd(io),
            (pointer(list), 16),
            1,
        )
    end
    return nothing
end

for f in (wipe, wipe_copy, compare, measure, assign, factorise, save, load, scatter)
    @eval EnzymeRules.inactive(::typeof($f), _...) = nothing
end

EnzymeRules.mutates(::typeof(measure), _) = Val(())
EnzymeRules.mutates(::typeof(assign), _, _) = Val((1,))

@testset "C in $mode" for mode in (Forward, Reverse)
    @test all(f -> keeps_slopes(mode, f), (wipe_copy, compare, measure, save, list -> assign(zeros(2), list)))
    @test all(f -> is_refused(mode, f), (wipe, load, scatter, list -> assign(list, zeros(2))))
end

@testset "LAPACK" begin
    at_identity(x) = (matrix = [x[1] 0; 0 x[2]]; factorise(matrix); tr(matrix))
    @test occursin("C code or another task", refusal(() -> gradient(Reverse, at_identity, ones(2))))
end

mutable struct Mailbox
    @atomic is_full::Bool
    list::Any
end

const JOBS, DONE, LOG = Channel{Any}(1), Channel{Nothing}(1), Channel{Any}(Inf)
const MAILBOX, STOP, CALLS = Mailbox(false, nothing), Threads.Atomic{Bool}(false), Threads.Atomic{Int}(0)

ask(list) = (put!(JOBS, list); take!(DONE))
ask_untyped(list) = (put!(Base.inferencebarrier(JOBS), list); take!(Base.inferencebarrier(DONE)))
record(list) = (STOP[] && error("stopped"); put!(LOG, copy(list)); put!(LOG, 1); Threads.atomic_add!(CALLS, 1))

function post(list)
    MAILBOX.list = list
    @atomic MAILBOX.is_full = true
    while @atomic MAILBOX.is_full
        yield()
    end
end

function own_tasks(list)
    copied = zeros(2)
    @sync for i in 1:2
        Threads.@spawn copied[i] = list[i]
    end
    yield()
end

for f in (ask, ask_untyped, record, post, own_tasks)
    @eval EnzymeRules.inactive(::typeof($f), _...) = nothing
end

@testset "older tasks" begin
    worker = @async foreach(list -> (fill!(list, 0); put!(DONE, nothing)), JOBS)
    poller = @async while isopen(JOBS)
        (@atomic MAILBOX.is_full) && (fill!(MAILBOX.list, 0); @atomic MAILBOX.is_full = false)
        sleep(0.01)
    end
    @test all(f -> is_refused(Reverse, f), (ask, ask_untyped, post))
    @test all(f -> keeps_slopes(Reverse, f), (record, own_tasks))
    close(JOBS)
    foreach(wait, (worker, poller))
end

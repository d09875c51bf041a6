# A derivative that is cut short runs the program's `finally` blocks.

using EnzymeRS, Test
using Main.Support

# It is refused at once in every mode, where reverse mode would refuse a C call only as it ends.
refused(v) = Base.inferencebarrier(bits)(v)::Float64
@noinline bits(v) = Core.bitcast(Float64, Core.bitcast(UInt64, v) + LEVEL[] % UInt64)
const LEVEL, SEEN = Ref(1), Any[]

function raised(v)
    old, LEVEL[] = LEVEL[], 2
    try
        return cd(() -> refused(v), tempdir())
    finally
        LEVEL[] = old
    end
end

function with_variables(v)
    step, point, total = 0, (0.0, 0.0, :start), 0.0
    try
        for i in 1:5
            step, point = i, (i * v, 2.0i, :running)
            total += i == 3 ? refused(v) : v
        end
    finally
        push!(SEEN, step, point, total)
        try
            error("inner")
        catch failure
            push!(SEEN, failure.msg)
        end
    end
    return total
end

function cannot_throw(v)
    LEVEL[] = 2
    try
        return bits(v)
    finally
        LEVEL[] = 1
    end
end

function in_stages(v)
    stage = 1
    try
        try
            stage = :second
            v = bits(v)
        catch
        end
        stage = 3
    finally
        push!(SEEN, stage)
    end
    return v
end

function waited(v)
    done, y = Base.Event(), zeros(2)
    @sync begin
        Threads.@spawn (wait(done); y[1] = v)
        Threads.@spawn try
            y[2] = refused(v)
        finally
            notify(done)
        end
    end
    return sum(y)
end

function swallowing(v)
    try
        for i in 1:2
            try
                v = refused(v)
            finally
                push!(SEEN, i)
                v > 0 && break
            end
        end
    finally
        push!(SEEN, :outer)
        return v
    end
end

@testset "$mode" for mode in (Forward, Reverse)
    home = pwd()
    @test occursin("bits", refusal(() -> gradient(mode, raised, 1.0)))
    @test (LEVEL[], pwd()) == (1, home)
    empty!(SEEN)
    @test occursin("bits", refusal(() -> gradient(mode, with_variables, 1.0)))
    @test SEEN == [3, (3.0, 6.0, :running), 2.0, "inner"]
    empty!(SEEN)
    @test occursin("bits", refusal(() -> gradient(mode, swallowing, 1.0)))
    @test SEEN == [1, :outer]
    @test occursin("bits", refusal(() -> gradient(mode, v -> 2cannot_throw(v), 1.0)))
    @test LEVEL[] == 1
    @test occursin("bits", refusal(() -> gradient(mode, waited, 1.0)))
end

@testset "a variable has the value that it had at the refusal" begin
    empty!(SEEN)
    @test occursin("bits", refusal(() -> gradient(Reverse, in_stages, 1.0)))
    @test SEEN == [:second]
end

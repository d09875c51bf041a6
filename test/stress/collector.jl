# Collections in the middle of the sweeps, and many gradients in a row.
# Bounds checks: forced

using EnzymeRS, Test, Main.Support

const PROGRAM = joinpath(@__DIR__, "..", "support", "allocating.jl")
Base.include(@__MODULE__, PROGRAM)

const X = wave(6)
const EXPECTED = finite_gradient(allocating, X; step = 1.0e-4)

batched_gradient() = gradient(Forward, allocating, X; chunk = Val(3))[1]
reverse_gradient() = gradient(Reverse, allocating, X)[1]

@testset "a collection after each allocation" begin
    COLLECTS[] = true
    try
        @test reverse_gradient() ≈ EXPECTED
        @test batched_gradient() ≈ EXPECTED
    finally
        COLLECTS[] = false
    end
end

# These stop the sweeps at any allocation, the tape's and the shadows' too.
@testset "collections from another thread" begin
    first, done = reverse_gradient(), Threads.Atomic{Bool}(false)
    collector = Threads.@spawn while !done[]
        GC.gc(false)
        Libc.systemsleep(2.0e-4)
        yield()
    end
    same, deadline = true, time() + 3
    try
        while time() < deadline
            same &= reverse_gradient() == first && batched_gradient() ≈ first
        end
    finally
        done[] = true
        wait(collector)
    end
    @test same
end

@testset "10,000 gradients leave nothing behind" begin
    function memory_after(count::Int)
        first = reverse_gradient()
        # Left to itself, the collector lets garbage raise the peak.
        @test all(1:count) do i
            i % 200 == 0 && GC.gc(false)
            return reverse_gradient() == first
        end
        foreach(_ -> GC.gc(), 1:2)
        return Base.gc_live_bytes(), Int(Sys.maxrss())
    end
    memory_after(10)
    before = memory_after(2_000)
    live, resident = memory_after(10_000) .- before
    # Sixteen bytes a call would be more.
    @test live < 150_000
    @test resident < 50_000_000
end

@testset "a process with a tiny heap" begin
    script = """
        using EnzymeRS
        include($(repr(PROGRAM)))
        derivative() = gradient(Reverse, allocating, $X)[1]
        # How many calls it takes to fill the heap depends on what compiling left in it.
        function run_until_collected(times)
            wanted, calls, right = Base.gc_num().pause + times, 0, true
            while Base.gc_num().pause < wanted && (calls += 1) < 10^6
                right &= derivative() ≈ $EXPECTED
            end
            return right, Base.gc_num().pause >= wanted
        end
        run_until_collected(0)
        derivative()
        # Compiling under this limit would take minutes.
        ccall(:jl_gc_set_max_memory, Cvoid, (UInt64,), 1 << 20)
        GC.gc()
        print(run_until_collected(5))
        """
    command = `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no -e $script`
    @test read(command, String) == "(true, true)"
end

"Runs `body()` with this limit on the tape."
function with_tape_limit(body, bytes)
    earlier = EnzymeRS.set_tape_limit!(bytes)
    try
        return body()
    finally
        EnzymeRS.set_tape_limit!(earlier)
    end
end

"""
Checks that `f` has the same value and gradient under `limit` as with its full tape, leaves its argument the same, and
draws the same random numbers. The full tape of `f` must be several times that size.
"""
function check_checkpoints(f, x, limit = 200_000)
    function run()
        Random.seed!(1)
        argument = copy(x)
        return gradient(ReverseWithPrimal, f, argument), argument, rand()
    end
    (full, after, next), (limited, limited_after, limited_next) = run(), with_tape_limit(run, limit)
    @test limited.val ≈ full.val rtol = 1.0e-12
    @test limited.derivs[1] ≈ full.derivs[1] rtol = 1.0e-10
    @test limited_after ≈ after rtol = 1.0e-12
    @test limited_next == next
end

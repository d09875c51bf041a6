"""
    checkpointed(step!, state, n; snapshots = ndigits(n; base = 2))

Calls `step!(state, i)` for each `i` in `1:n`, and returns `state`. Reverse mode then keeps at most
`snapshots` earlier states and the tape of one step, and runs steps again on the binomial schedule.

`step!` may capture data, which gets its derivative. It must be deterministic, and write only to
`state` and to scratch that it overwrites before reading. A replay that does not reproduce the state
throws an `EnzymeRSError`. Keep random number generators and running totals in `state`.

```julia
decay(u, rate) = sum(EnzymeRS.checkpointed((u, _) -> u .*= 1 - rate, copy(u), 10_000; snapshots = 20))
gradient(Reverse, decay, [1.0, 2.0], 1.0e-4)
```
"""
function checkpointed(step!::F, state, n::Integer; snapshots::Integer = ndigits(n; base = 2)) where {F}
    snapshots >= 1 || throw(ArgumentError("`snapshots` must be at least 1"))
    Primitive{:checkpointed}()(step!, state, Int(n), Int(min(snapshots, max(n, 1))))
    return state
end

function run_steps(step!::F, state, n::Int) where {F}
    for i in 1:n
        step!(state, i)
    end
    return nothing
end

(::Primitive{:checkpointed})(step!::F, state, n::Int, ::Int) where {F} = run_steps(step!, state, n)

# The barrier forces run-time dispatch, which makes this a boxed call that reaches `primitive_call`.
overlay(f::Primitive{:checkpointed}, args...) = Base.inferencebarrier(f)(args...)::Nothing

without_checkpoints(operands::Operands) = pick(operands, Any[run_steps, 2, 3, 4])

# The operands are `primitive, step!, state, n, snapshots`. Only reverse mode needs checkpoints.
function primitive_call(::Primitive{:checkpointed}, site, tape, operands)
    site.mode === :split && operands[4] > 0 || return generic_call(site, tape, without_checkpoints(operands))
    try
        push!(tape.pullbacks, run_forward(CheckpointedLoop(site, tape, operands)))
    catch
        # The steps that ran cannot be reversed, so the program may not catch this and go on.
        tape.is_broken |= site.is_guarded
        rethrow()
    end
    return constant_result(site, tape, nothing)
end

"What the test files share. They load it with `using Main.Support`."
module Support

using EnzymeRS, Test
using Random: Random, Xoshiro

export wave,
    finite_gradient,
    finite_jacobian,
    check_gradient,
    check_unbatched,
    check_rules,
    sample,
    check_hessian,
    refusal,
    allocations,
    with_least_budget,
    with_tape_limit,
    check_checkpoints

const FORCED_BOUNDS_CHECKS = Base.JLOptions().check_bounds == 1

"`n` irregular values between `shift - 1` and `shift + 1`."
wave(n::Int; shift::Float64 = 0.0) = [shift + sin(1.7i + 0.3) for i in 1:n]

"The text of the `EnzymeRSError` that `f()` throws. Any other outcome is an error."
function refusal(f)
    try
        f()
    catch e
        e isa EnzymeRSError || rethrow()
        isempty(e.hint) && error("the error offers no way out: $(e.message)")
        return sprint(showerror, e)
    end
    return error("the call was not refused")
end

"The bytes that `f(args...)` allocates once it is warm."
function allocations(f::F, args::Vararg{Any, N}) where {F, N}
    f(args...)
    return @allocated f(args...)
end

include("finite_differences.jl")
include("check_gradient.jl")
include("least_budget.jl")
include("tape_limits.jl")
include("globals.jl")
include("matrices.jl")
include("check_hessian.jl")

end

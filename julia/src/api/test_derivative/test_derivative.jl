# Compares every mode with finite differences. Speed does not matter here, and compile time does.

const TESTED_MODES = (:forward, :batched_forward, :split_forward, :reverse, :split_reverse, :batched_reverse)

"""
    EnzymeRS.test_derivative(f, args...; rtol, step, modes)

Checks the derivatives of `f` against finite differences, in two random directions for each argument
that is not wrapped in `Const`. Both the result and what `f` writes to its arguments are checked, on
copies. Returns `true`, for use with `@test`, or throws an [`EnzymeRSError`](@ref) that names the
mode and the argument.

`modes` defaults to `$TESTED_MODES`. `step` and `rtol` default to `1e-4` and `1e-6`, or to `1e-2` and
`1e-2` if an argument or the result holds a float narrower than `Float64`.

```julia
EnzymeRS.test_derivative(hypot, 0.3, Const(0.4); modes = (:forward,))  # -> true
```
"""
Base.@nospecializeinfer function test_derivative(
    @nospecialize(f),
    @nospecialize(args...);
    rtol::Union{Nothing, Real} = nothing,
    step::Union{Nothing, Real} = nothing,
    modes = TESTED_MODES,
)
    for mode in modes
        mode in TESTED_MODES || refuse("Choose among $TESTED_MODES.", "`test_derivative` has no mode ", repr(mode), ".")
    end
    varied = Int[i for (i, x) in enumerate(args) if is_differentiated(x)]
    isempty(varied) && refuse("Pass an argument that holds floats.", "`test_derivative` has nothing to vary.")
    values = Any[unwrap_type(plain(x)) for x in args]
    y, is_narrow = f(deepcopy(values)...), Ref(false)
    replace_floats!(x -> (is_narrow[] |= !(x isa Float64); x), Any[y, values[varied]])
    rtol, step = something(rtol, is_narrow[] ? 1.0e-2 : 1.0e-6), something(step, is_narrow[] ? 1.0e-2 : 1.0e-4)
    trial = Trial(f, values, varied, Float64(rtol), Float64(step), Random.Xoshiro(1))
    for mode in modes
        if mode in (:forward, :batched_forward, :split_forward)
            check_tangents(trial, mode)
        else
            check_adjoints(mode === :reverse ? with_scalar_result(trial, y) : trial, mode)
        end
    end
    return true
end

include("floats.jl")
include("trial.jl")
include("tangents.jl")
include("adjoints.jl")

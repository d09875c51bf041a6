# Times the value and gradient of idiomatic programs, at one size and at ten times the work.
#
#     scripts/julia benchmark/workloads.jl [WORKLOAD...]

using EnzymeRS

include("timing.jl")
include("workloads/idiomatic.jl")
include("workloads/gradbench.jl")

"Compares the slope along one direction with forward mode's."
function check(f, x, constants::Tuple)
    (; derivs, val) = gradient(ReverseWithPrimal, f, x, constants...)
    slope = only(autodiff(Forward, f, Duplicated(x, derivs[1]), constants...))
    val ≈ f(x, map(c -> c.val, constants)...) && slope ≈ squared_norm(derivs[1]) || error("the results for $f differ")
    return nothing
end

squared_norm(x::Real) = x^2
squared_norm(x::AbstractArray) = sum(squared_norm, x)
squared_norm(x) = sum(i -> squared_norm(getfield(x, i)), 1:nfields(x))

"The times of the function and of its gradient, and the bytes of the tape."
function measure(f::F, x, rest...) where {F}
    constants, dx, value = map(Const, rest), make_zero(x), Ref(0.0)
    check(f, x, constants)
    plain() = value[] = f(x, rest...)
    both() = (make_zero!(dx); autodiff(ReverseWithPrimal, f, Active, Duplicated(x, dx), constants...))
    report = sprint(EnzymeRS.tape_report, Reverse, f, x, constants...)
    return least_times(plain, both; seconds = 2)..., parse(Int, match(r"\d+", report).match)
end

print_header(
    "Workload",
    "Plain (µs)",
    "Gradient (µs)",
    "Ratio",
    "Tape (kB)",
    "Ratio at ten times",
    "Growth of time",
    "Growth of tape",
)
for (; f, arguments) in selected([IDIOMATIC; GRADBENCH], ARGS)
    (plain, both, tape), (large_plain, large_both, large_tape) = (measure(f, arguments(scale)...) for scale in (1, 10))
    print_row(
        "`$f`",
        1.0e6plain,
        1.0e6both,
        both / plain,
        tape / 1000,
        large_both / large_plain,
        large_both / both,
        large_tape / max(tape, 1),
    )
end

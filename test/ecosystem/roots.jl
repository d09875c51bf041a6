# Needs: Roots

using EnzymeRS, Roots, Test, Main.Support

cubic(x, p) = x^3 - p
cubic_slope(x, _) = 3x^2

struct Cubic
    p::Vector{Float64}
end

(f::Cubic)(x) = x^3 - f.p[1]

const CUBE_ROOTS = (
    bisection = p -> find_zero(cubic, (0.0, 3.0), Bisection(), p),
    closure = p -> find_zero(x -> x^3 - p, (0, 3)),
    functor = p -> find_zero(Cubic([p]), 1.5),
    keyword = p -> find_zero(cubic, (0.0, p), Roots.Brent(); p, xatol = 1.0e-14),
    default_method = p -> find_zero(cubic, [0.0, 3.0], p),
    from_the_root = p -> find_zero((cubic, cubic_slope), 2.0, Roots.Newton(), p),
    hybrid = p -> find_zero((x -> x^3 - p, x -> 3x^2), 1.0, Roots.Newton(), Roots.ITP()),
    pole_at_the_bracket = p -> find_zero(x -> 3log(x) - log(p), (0.0, 3.0)),
    problem = p -> solve(ZeroProblem(cubic, (0.0, 3.0)), A42(), p),
    iterator = p -> solve!(init(ZeroProblem(cubic, 1.5), Order1(), p)),
    several = p -> find_zeros(x -> (x^3 - p) * (x + 1), -3.0, 3.0)[2],
    simple = p -> Roots.bisection(x -> x^3 - p, 0.0, 3.0),
    older_name = p -> fzero(x -> x^3 - p, 0.0, 3.0),
    complex = p -> abs(find_zero((cubic, cubic_slope), -1.0 + 1.5im, Roots.Newton(), p)),
)

@testset "$name" for (name, f) in pairs(CUBE_ROOTS)
    @test gradient(Reverse, f, 8.0)[1] ≈ 1 / 12
    @test autodiff(Forward, f, Duplicated(8.0, 1.0))[1] ≈ 1 / 12
end

kepler(p) = find_zero(E -> E - p[1] * sin(E) - p[2], p[2])

@testset "every mode and second order" begin
    check_gradient(kepler, [0.3, 1.2])
    check_hessian(kepler, [0.3, 1.2])
end

@testset "a root of a function that finds a root" begin
    @test gradient(Reverse, y -> find_zero(p -> CUBE_ROOTS.closure(p) - y, (1.0, 20.0)), 2.0)[1] ≈ 12
end

@testset "failures" begin
    @test_throws ArgumentError gradient(Reverse, CUBE_ROOTS.closure, 100.0)
    or_else(p) = (x = solve(ZeroProblem(x -> x^2 + p, 1.0), Order1()); isnan(x) ? 3p : x)
    @test gradient(Reverse, or_else, 2.0) == (3.0,)
    @test occursin(
        "not a root",
        refusal(() -> gradient(Reverse, p -> find_zero(x -> x + p + 9sign(x - p), (-5, 5)), 1.0)),
    )
end

# Times first calls, each in a new process, and the first gradient of ever longer generated programs.
#
#     scripts/julia benchmark/latency.jl

include("timing.jl")

const BROADCASTS = """
function simulate(x)
    u, v, w = copy(x), zero(x), zero(x)
    for _ in 1:10
        @views @. v[2:(end - 1)] = u[1:(end - 2)] - 2u[2:(end - 1)] + u[3:end]
        @. w = sin(u) * exp(-u^2) - tanh(v)
        @. u = u + 0.1v - 0.01w
        u .= u ./ sqrt.(1 .+ v .^ 2)
        @views u[1:2:end] .-= 0.01 .* w[2:2:end] .* v[1:2:end]
    end
    return sum(abs2, u .- x)
end
x = [i / 100 for i in 1:100]
"""

"""
A function of about `size` instructions: loops, branches and array accesses, in functions of
`statements` statements that each call the next.
"""
function generated_program(size::Int, statements::Int)
    # Each statement is about 25 instructions once it is optimised.
    count, text = size ÷ 25, IOBuffer()
    for (part, numbers) in enumerate(Iterators.partition(1:count, statements))
        println(text, "@noinline function part$part(x, s)")
        for k in numbers
            i, j = mod1(k, 7), mod1(3k, 11)
            println(
                text,
                (
                    "s = s * x[$i] + sin(s) / $(k + 1)",
                    "s > $(1 / k) ? (x[$j] = s * x[$i]) : (s -= x[$j]^2)",
                    "for i in 1:length(x) s += x[i] * $(1 / k) * s end",
                    "s = tanh(s + x[$i] * x[$j]) + $(1 / k)",
                )[mod1(k, 4)],
            )
        end
        println(text, "return s\nend")
    end
    calls = join(("s = part$part(y, s)" for part in 1:cld(count, statements)), "\n")
    println(text, "function simulate(x)\ny, s = copy(x), 0.5\n$calls\nreturn s\nend")
    return String(take!(text)) * "x = [i / 100 for i in 1:12]\n"
end

"The least processor time of `call` in a new process, after `program`."
function first_call(program::String, call::String, runs::Int)
    script = """
    $program
    seconds() = ccall(:clock, Clong, ()) / 1.0e6
    start = seconds()
    $call
    print(seconds() - start)
    """
    command = `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no -`
    return minimum(_ -> parse(Float64, read(pipeline(command; stdin = IOBuffer(script)), String)), 1:runs)
end

function report(name::String, program::String, runs::Int)
    plain = first_call(program, "simulate(x)", runs)
    both = first_call(program, "using EnzymeRS\ngradient(Reverse, simulate, x)", runs)
    return print_row(name, plain, both, both / plain)
end

# The package is precompiled before anything is timed.
first_call("", "using EnzymeRS", 1)
print_header("Program", "First call (s)", "Loading and first gradient (s)", "Ratio")
report("fused broadcasts in a loop", BROADCASTS, 3)
for size in (1000, 10_000, 100_000)
    report("$size instructions, in functions of 1000", generated_program(size, 40), 1)
end
for size in (1000, 10_000, 100_000)
    report("$size instructions, in one function", generated_program(size, size), 1)
end

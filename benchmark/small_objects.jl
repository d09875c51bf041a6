# Gradients by an argument of many small objects, whose shadow costs more than the function does.
#
#     scripts/julia benchmark/small_objects.jl

using EnzymeRS

include("timing.jl")

mutable struct Particle
    position::Float64
    mass::Float64
end

mutable struct Node
    value::Float64
    next::Union{Nothing, Node}
end

small_arrays(rows::Vector{Vector{Float64}}) = sum(row -> row[1] * row[2] + row[3], rows)
mutable_structs(swarm::Vector{Particle}) = sum(p -> p.mass * p.position^2, swarm)

function list_nodes(node::Union{Nothing, Node})
    total = 0.0
    while node !== nothing
        total += node.value^2
        node = node.next
    end
    return total
end

"Calls `f()` on a stack that is deep enough for `deepcopy`, which recurses along a list."
on_deep_stack(f) = fetch(schedule(Task(f, 1 << 30)))

function main()
    print_header("Argument", "Objects", "Function (ms)", "`deepcopy` (ms)", "Gradient (ms)", "Gradient / both")
    for n in (10_000, 100_000)
        cases = (
            small_arrays => [[v, 2v, 3v] for v in spread(n)],
            mutable_structs => [Particle(v, 2v) for v in spread(n)],
            list_nodes => foldl((next, v) -> Node(v, next), spread(n); init = nothing),
        )
        for (f, x) in cases
            runs = (() -> f(x), () -> deepcopy(x), () -> gradient(Reverse, f, x))
            plain, copied, derived = on_deep_stack(() -> least_processor_times(runs...; rounds = 8))
            print_row(f, n, 1000plain, 1000copied, 1000derived, derived / (plain + copied))
        end
    end
end

main()

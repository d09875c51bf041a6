# Whole random programs.

"For each feature, its weight and the makers of its statements."
const STATEMENTS = (
    loops = (5, (counted_loop, counted_loop, counted_loop, counted_loop, open_loop)),
    branches = (2, (branch, branch, jump)),
    allocation = (2, (allocation, allocation, allocation, matrix, stack_of_floats)),
    aliasing = (3, (alias,)),
    bulk = (2, (bulk, bulk, broadcast_statement)),
    structs = (3, (structure,)),
    unions = (3, (union_statement,)),
    calls = (3, (call,)),
    closures = (2, (closure,)),
    dynamic = (3, (dynamic,)),
    exceptions = (3, (exception,)),
    idioms = (3, (idiom,)),
    kernels = (4, (kernel, kernel, kernel, broadcast_statement)),
)

function statement(scope::Scope)
    (scope.generator.statements_left -= 1) < 0 && return store(scope)
    makers = Any[store, store, declare_scalar]
    scope.depth > 1 && push!(makers, store, store, store, store)
    for (feature, (weight, choices)) in pairs(STATEMENTS), _ in 1:weight
        has(scope, feature) && scope.depth < 4 && push!(makers, pick(scope, choices))
    end
    isempty(scope.actions) || append!(makers, (recent(scope, scope.actions) for _ in 1:3))
    return pick(scope, makers)(scope)
end

"Some statements. A store comes last, so that what they declare has a use."
block(scope::Scope) = sequence((statement(scope) for _ in 1:pick(scope, 0:2))..., store(scope))

"Removes line numbers, and opens blocks that are directly in blocks."
tidy(code) = code isa LineNumberNode ? nothing : code

function tidy(code::Expr)
    parts = Any[tidy(part) for part in code.args]
    code.head === :block || return Expr(code.head, parts...)
    opened(part) = Meta.isexpr(part, :block) ? part.args : part === nothing ? [] : Any[part]
    return Expr(:block, reduce(vcat, map(opened, parts); init = [])...)
end

"""
    random_program(seed)

Definitions that end with `program(x, y, c, s, n)`. It takes three vectors of length `n`, of which
`c` is a constant, and a float. It may write to the vectors, and returns a float.
"""
function random_program(seed::Integer)
    rng = Xoshiro(seed)
    features = randsubseq(rng, collect(keys(STATEMENTS)), rand(rng, (0.15, 0.25, 0.4)))
    append!(features, randsubseq(rng, [:loops, :loops, :math], 0.6))
    scope = function_scope(Generator(rng, features, [], 0, rand(rng, 3:10)))
    chance(scope, 0.5) ? add_array!(scope, :c) : push!(scope.reads, at -> :(c[$(index(at))]))
    body = sequence()
    while scope.generator.statements_left > 0
        push!(body.args, statement(scope))
    end
    push!(body.args, :(return s + $(number(scope)) + $(read_float(scope)) * weigh($(vector(scope)))))
    return tidy(sequence(scope.generator.definitions..., Expr(:function, :(program(x, y, c, s, n)), body)))
end

program_text(program::Expr) = join(program.args, "\n")

# What the generator knows at one point of a program.

"What all scopes of a program share."
mutable struct Generator
    const rng::Xoshiro
    # Each program has only some features, so that the rest do not drown them.
    const features::Vector{Symbol}
    const definitions::Vector{Expr}
    names::Int
    statements_left::Int
end

"""
Every vector has the length `n`. `reads`, `writes` and `actions` take a scope and make code for
something that is declared: a float, a store of a given float, and a statement.
"""
Base.@kwdef mutable struct Scope
    const generator::Generator
    const reads::Vector{Any} = []
    const writes::Vector{Any} = []
    const actions::Vector{Any} = []
    const vectors::Vector{Any} = []
    # Variables that hold a `Vector`, and may be given another.
    const arrays::Vector{Symbol} = []
    # Integers from 1 to `n`, and those of them that are neither 1 nor `n`.
    const indices::Vector{Symbol} = []
    const interior::Vector{Symbol} = []
    depth::Int = 0
    long_loops::Int = 0
    may_break::Bool = false
    may_return::Bool = true
    may_throw::Bool = false
end

"A scope inside `scope`, with other values of some fields."
function inside(scope::Scope; changes...)
    own(field) = field isa Vector ? copy(field) : field
    fields = (name => own(getfield(scope, name)) for name in fieldnames(Scope))
    return Scope(; fields..., depth = scope.depth + 1, changes...)
end

pick(scope::Scope, choices) = rand(scope.generator.rng, choices)
chance(scope::Scope, probability) = rand(scope.generator.rng) < probability
has(scope::Scope, feature::Symbol) = feature in scope.generator.features
fresh(scope::Scope, prefix) = Symbol(prefix, scope.generator.names += 1)

"Prefers what was declared last."
recent(scope::Scope, list) = list[max(pick(scope, eachindex(list)), pick(scope, eachindex(list)))]

"Calls one of the functions."
one_of(scope::Scope, makers...) = pick(scope, makers)()

"Declares a float that `place(scope)` names, to read and to assign to."
function add_place!(scope::Scope, place)
    push!(scope.reads, place)
    push!(scope.writes, (at, value) -> Expr(pick(at, (:(=), :(=), :+=, :-=, :*=)), place(at), value))
    return nothing
end

add_scalar!(scope::Scope, code) = add_place!(scope, _ -> code)

function add_vector!(scope::Scope, code)
    push!(scope.vectors, code)
    return add_place!(scope, at -> :($code[$(index(at))]))
end

function add_array!(scope::Scope, name::Symbol)
    push!(scope.arrays, name)
    return add_vector!(scope, name)
end

"Code that assigns `value` to a new variable, which `declare(name)` then adds to the scope."
function bind(declare, scope::Scope, prefix, value)
    name = fresh(scope, prefix)
    declare(name)
    return :($name = $value)
end

sequence(statements...) = Expr(:block, statements...)

# Hash tables and deep copies.

using EnzymeRS, Test, Main.Support

const X = [0.7, -1.3, 2.1]

function identity_table(x)
    keys = [[Float64(i)] for i in 1:40]
    table = IdDict{Any, Any}(:first => x[1])
    for (i, key) in enumerate(keys)
        table[key] = x[mod1(i, 3)] / i
    end
    table[keys[2]] *= pop!(table, keys[1])
    delete!(table, keys[5])
    sizehint!(table, 500)
    s = get(table, :absent, x[2]) * get!(table, :new, x[3]^2) + sum(abs2, values(copy(table)))
    empty!(table)[x] = s
    return sum(key[1] * value for (key, value) in table)
end
@testset "IdDict" check_gradient(identity_table, X)

function identity_set(x)
    members = [x .* i for i in 1:12]
    set = IdSet{Vector{Float64}}()
    for (i, member) in enumerate(members)
        push!(set, member, members[1])
        i % 3 == 0 && delete!(set, members[i - 1])
    end
    return sum(member -> member[1] * member[2], set) * (members[2] in set ? 1.0 : x[3])
end
@testset "IdSet" check_gradient(identity_set, X)

function float_keys(x)
    set = Set(x[mod1(i, 3)] * i for i in 1:20)
    table = Dict(v => v^2 for v in x)
    delete!(set, 2x[2])
    return sum(abs2, set) + sum(key * value for (key, value) in table) * table[x[1]]
end
@testset "float keys" check_gradient(float_keys, X)

struct Layer
    weights::Vector{Float64}
    bias::Float64
    extra::Any
end

mutable struct Node
    const weight::Float64
    const layer::Layer
    either::Union{Nothing, Float64}
    next::Node
    unset::Any
    Node(weight, layer, either) = new(weight, layer, either)
end

function copied_cycle(x)
    shared = x.^2
    a = Node(x[1], Layer(shared, x[2], x[3]), x[2] * x[3])
    a.next = Node(x[2], Layer(shared, 1.0, nothing), nothing)
    a.next.next = a
    b = deepcopy(a)
    b.layer.weights[1] *= x[3]
    return b.next.layer.weights[1] * b.next.next.weight * b.layer.bias + b.layer.extra * b.either * shared[1]
end
@testset "deepcopy of a cycle" check_gradient(copied_cycle, X)

function copied_collections(x)
    original = Dict("a" => [x, 2x], "b" => [x.^2])
    table, list = deepcopy((original, Any[x[1], (x[2], x)]))
    table["a"][1][1] *= list[1]
    return list[2][2][1] * list[2][1] + table["b"][1][3] * deepcopy(x)[2]
end
@testset "deepcopy of collections" check_gradient(copied_collections, X)

@testset "a value that is a float or an array" begin
    function from_pairs(x)
        d = Dict{Symbol, Any}(:a => x[1], :v => x.^2)
        return (d[:a] * d[:v][2])::Float64
    end
    function in_turn(x)
        total = 0.0
        for pair in (:a => x[1], :v => x.^2, :b => x[2] * x[3])
            total += sum(abs2, pair.second)
        end
        return total
    end
    check_unbatched(from_pairs, wave(3))
    check_unbatched(in_turn, wave(3))
end

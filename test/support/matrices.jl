"An array of irregular entries of type `T`, which `seed` selects."
sample(::Type{T}, seed::Int, dimensions::Int...) where {T} = randn(Xoshiro(seed), T, dimensions...)

"`test_derivative` in the two modes that between them run every part of a rule."
function check_rules(f, args...; options...)
    return @test EnzymeRS.test_derivative(f, args...; modes = (:forward, :split_reverse), options...)
end

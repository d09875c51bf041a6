"""
Differentiates the exported functions of the standard libraries, and compares with finite differences
at generic and at degenerate points. `campaign.jl` runs them all, and `test/sweep/slice.jl` a few.
"""
module Sweep

using EnzymeRS, LinearAlgebra, Random, SparseArrays, Statistics

export swept_functions, calls_of, judge, is_listed

include("functions.jl")
include("arguments.jl")
include("calls.jl")
include("judge.jl")

"Whether the manual has this function in its list of those that are refused."
function is_listed(name::AbstractString)
    manual = read(joinpath(@__DIR__, "..", "..", "..", "docs", "libraries.md"), String)
    section = match(r"^## Refused\n(.*?)(?=^## |\z)"ms, manual)
    return section !== nothing && occursin("`$name`", section[1])
end

end

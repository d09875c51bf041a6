"Random programs, an oracle for their derivatives, and a shrinker. `campaign.jl` runs many."
module Fuzz

using EnzymeRS
using LinearAlgebra: dot
using Random: Xoshiro, randsubseq

export random_program, random_updates, judge, shrink, program_text

include("dual.jl")

"What a program that is differentiated sees."
module Plain
    const R, Narrow = Float64, Float32
    narrow(x) = Float32(x)
    callback(f) = f
    include("prelude.jl")
end

"What the same program sees when it is run on dual numbers."
module Oracle
    using ..Fuzz: Dual, narrow
    const R, Narrow = Dual, Dual
    # One type for all functions, so that the library code that calls them is compiled only once.
    struct Callback <: Function
        f::Any
    end
    (callback::Callback)(args...) = callback.f(args...)::Dual
    callback(@nospecialize(f)) = Callback(f)
    include("prelude.jl")
end

include("scope.jl")
include("expressions.jl")
include("control.jl")
include("arrays.jl")
include("kernels.jl")
include("objects.jl")
include("calls.jl")
include("idioms.jl")
include("programs.jl")
include("updates.jl")
include("../least_budget.jl")
include("judge.jl")
include("shrink.jl")

end

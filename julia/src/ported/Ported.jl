"""
Names of Enzyme.jl that only ported programs and rules use. Most are from its module `Compiler`, so the package offers
this module as `EnzymeRS.Compiler`.
"""
module Ported

using ..Errors, ..Layouts, ..Annotations, ..Overlays, ..API

include("errors.jl")
include("rule_helpers.jl")
include("parallel.jl")

end

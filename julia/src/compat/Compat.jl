"""
All that depends on the version of Julia.
"""
module Compat

export check_stack

include("stack.jl")

end

# The tables that say which calls are not differentiated through their own code. Each table is
# a generic function, so that a package can add to it. The front end never calls these
# functions: it looks their methods up.

import Random

function tape_type end

include("EnzymeRules.jl")
include("markers.jl")
include("exact_values.jl")
include("math.jl")
include("inactive.jl")
include("overlays.jl")
include("primitives.jl")
include("tasks.jl")
include("caches.jl")
include("unions.jl")
include("streams.jl")
include("complex.jl")
include("ranges.jl")
include("blas.jl")
include("linalg/linalg.jl")

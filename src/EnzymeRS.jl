# Julia before 1.12 ignores `entryfile` in Project.toml and comes here. The module tells it which Julia it needs.
Base.include(@__MODULE__, "../julia/src/EnzymeRS.jl")

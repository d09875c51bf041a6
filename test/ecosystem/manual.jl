# Needs: ChainRulesCore, DifferentiationInterface, Distributions, FFTW, Roots, StaticArrays

# The examples of the manual that need other packages.

include("../support/manual.jl")

for page in PAGES
    run_examples(page, filter(example -> !isempty(needs(example)), examples(read_page(page))))
end

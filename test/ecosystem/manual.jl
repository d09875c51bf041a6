# Needs: ChainRulesCore, DifferentiationInterface, Distributions, FFTW, Roots, StaticArrays

# The examples of the manual that need small packages. Those for a large one run in that package's file.

include("../support/manual.jl")

run_examples_needing("ChainRulesCore", "DifferentiationInterface", "Distributions", "FFTW", "Roots", "StaticArrays")

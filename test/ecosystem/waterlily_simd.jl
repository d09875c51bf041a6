# Needs: ForwardDiff, StaticArrays, WaterLily

const BACKEND = "SIMD"
include("waterlily/cases.jl")

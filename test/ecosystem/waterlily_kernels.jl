# Needs: ForwardDiff, StaticArrays, WaterLily

const BACKEND = "KernelAbstractions"
include("waterlily/cases.jl")

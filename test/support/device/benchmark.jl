"Runs the benchmark's checks on the emulator."
module Benchmark
using EnzymeRS, LinearAlgebra, Random
using Main.Device:
    NVPTX,
    Case,
    DeviceVector,
    annotations,
    derivative_kernel,
    emulate,
    kernel_arguments

include("../../../benchmark/gpu/measure.jl")

upload(arrays::Vector, host::Vector) = DeviceVector(last(push!(arrays, copy(host))))
download(::Vector, a::DeviceVector) = collect(a)
free(::Vector, ::DeviceVector) = nothing
launch(::Vector, kernel, args::Tuple; grid...) = @elapsed emulate(
    () -> kernel(args...),
    NVPTX();
    grid...,
)
end

# Needs: GPUCompiler
# The program that travels with `benchmark/gpu_bundle.jl` tells right from wrong, on a mock of NVIDIA's driver.

using EnzymeRS, GPUCompiler, Libdl, LinearAlgebra, Test
using Core: LLVMPtr

isdefined(Main, :Device) || Base.include(Main, joinpath(@__DIR__, "../support/device/Device.jl"))
for (name, file) in (:check_on => "compiled.jl", :MockDriver => "mock_driver.jl")
    isdefined(Main.Device, name) || Base.include(Main.Device, joinpath(@__DIR__, "../support/device", file))
end
using Main.Device: NVPTX, Case, DeviceVector, MockDriver, annotations, cases, derivative_kernel, kernel_arguments
using Main.Device: kernel_ir, kernel_job, with_constants_on, workloads
import Main.Device: upload

include("../../benchmark/gpu/measure.jl")
include("../../benchmark/gpu/bundle.jl")

const CASES = merge(cases(), workloads(), (; long = cases(; n = 3 * LISTED, threads = 256).stencil))

# The emulator runs LLVM's IR, so that takes the place of PTX.
emulated_code(kernel, args...) = kernel_ir(kernel_job(NVPTX(), kernel, args))

function load_code(image::Ptr{UInt8})
    return GPUCompiler.JuliaContext(
        _ -> MockDriver.emulated_kernel(parse(GPUCompiler.LLVM.Module, unsafe_string(image)), "kernel"),
    )
end

"The status and the output of the check. The mock calls back into this process, so the program runs as a library."
function run_check(directory::String)
    MockDriver.LOADER[] = load_code
    return cd(directory) do
        run(`cc -O2 -Wall -Wextra -Werror -shared -fPIC check.c -o check.so -ldl -lm`)
        main, arguments = dlsym(dlopen(abspath("check.so")), :main), ["check", "plan.txt", MockDriver.build()]
        status = redirect_stdio(() -> ccall(main, Cint, (Cint, Ptr{Cstring}), 3, arguments); stdout = "output")
        return status, read("output", String)
    end
end

@testset "right and wrong kernels" begin
    bundle = Bundle(mktempdir())
    for name in (:layer, :gather, :heat, :long), mode in modes(name)
        add_run!(emulated_code, bundle, String(name), CASES[name], mode, Problem(CASES[name]), name === :layer ? 3 : 1)
    end
    add_run!(emulated_code, bundle, "mismatched", CASES.map, "reverse" => Reverse, Problem(CASES.stencil), 1)
    finish!(bundle)
    status, output = run_check(bundle.directory)
    @test status == 1
    @test count(" ok\n", output) == 12 && contains(output, r"mismatched .* WRONG\n1 of 13 kernels are wrong")

    cd(bundle.directory) do
        run(`cc -O2 check.c -o check -ldl -lm`)
        @test !success(pipeline(`./check plan.txt ./absent.so`; stderr = "errors"))
        @test contains(read("errors", String), "driver was not found")
    end
end

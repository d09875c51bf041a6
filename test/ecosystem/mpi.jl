# Needs: MPI

using MPI

include("../support/manual.jl")

# All ranks are on this machine, and talk over shared memory.
merge!(ENV, Dict("HYDRA_IFACE" => "lo", "FI_TCP_IFACE" => "lo", "FI_SOCKETS_IFACE" => "lo", "UCX_TLS" => "self,sm"))

"What a script prints."
function on_ranks(count, script)
    julia = `$(Base.julia_cmd()) --project=$(Base.active_project()) --startup-file=no`
    return read(`$(mpiexec()) -n $count $julia $(joinpath(@__DIR__, script))`, String)
end

@testset "communication" begin
    @test count("Test Summary", on_ranks(3, "mpi/calls.jl")) == 3
end

@testset "the heat solver on $ranks ranks" for ranks in (2, 4)
    report = on_ranks(ranks, "../../examples/mpi_heat.jl")
    @test parse(Float64, match(r"\d ranks differ from one by (\S+)", report)[1]) < 1.0e-12
end

run_examples_needing("MPI")

# Times the value and gradient of each loop kernel against the plain function.
#
#     scripts/julia benchmark/reverse.jl [--peer=LIBRARY...] [KERNEL...]
#
# The peer is one or more shared libraries with another tool's gradients of the same kernels, each as
# `double gradient_NAME(double *dx, double *x, double *data, long, long, long)`.

using EnzymeRS, Libdl

include("timing.jl")
include("kernels.jl")

module Irregular
    include("irregular/kernels.jl")
end

function measure((; f, x, data, sizes), peer::Vector{Ptr{Cvoid}})
    dx, theirs, value = zero(x), zero(x), Ref(0.0)
    plain() = value[] = f(x, data, sizes...)
    both() = autodiff(ReverseWithPrimal, f, Active, Duplicated(x, fill!(dx, 0)), Const(data), map(Const, sizes)...)
    both()[2] ≈ plain() || error("the values of $f differ")
    isempty(peer) && return least_times(plain, both)
    entry = something(dlsym.(peer, "gradient_$(nameof(f))"; throw_error = false)...)
    other() = @ccall $entry(
        fill!(theirs, 0)::Ptr{Float64},
        x::Ptr{Float64},
        data::Ptr{Float64},
        sizes[1]::Int,
        sizes[2]::Int,
        sizes[3]::Int,
    )::Float64
    other() ≈ plain() && theirs ≈ dx || error("the peer's results for $f differ")
    return least_times(plain, both, other)
end

function print_table(kernels::Vector, peer::Vector{Ptr{Cvoid}})
    print_header(
        "Kernel",
        "Plain (µs)",
        "Gradient (µs)",
        "Ratio",
        (isempty(peer) ? () : ("Peer (µs)", "Against the peer"))...,
    )
    against = Float64[]
    for kernel in kernels
        plain, both, other... = 1.0e6 .* measure(kernel, peer)
        append!(against, both ./ other)
        print_row("`$(kernel.f)`", plain, both, both / plain, other..., both ./ other...)
    end
    isempty(peer) || @printf("\nGeometric mean against the peer: %.2f\n", prod(against)^(1 / length(against)))
    return println()
end

function main(arguments::Vector{String})
    options = filter(startswith("--peer="), arguments)
    peer = Ptr{Cvoid}[dlopen(chopprefix(option, "--peer=")) for option in options]
    chosen = selected([KERNELS; Irregular.KERNELS], setdiff(arguments, options))
    for kernels in (KERNELS, Irregular.KERNELS)
        isdisjoint(kernels, chosen) || print_table(kernels ∩ chosen, peer)
    end
    return nothing
end

main(ARGS)

# Heat flow along a rod whose cells are shared out among MPI ranks. It computes how the unevenness of the final temperature
# depends on the conductivity of each cell, and compares that with the same gradient on one rank.
#
#     mpiexec -n 4 julia --project examples/mpi_heat.jl

using EnzymeRS, MPI

const CELLS, STEPS = 240, 200

"The cells that this rank owns."
function own_cells(comm::MPI.Comm)
    rank, ranks = MPI.Comm_rank(comm), MPI.Comm_size(comm)
    return (rank * CELLS ÷ ranks + 1):((rank + 1) * CELLS ÷ ranks)
end

"Fills the first and the last element of `u` from the neighbouring ranks. At the ends of the rod they stay zero."
function exchange_halos!(u::Vector{Float64}, comm::MPI.Comm)
    rank, n = MPI.Comm_rank(comm), length(u)
    left = rank == 0 ? MPI.PROC_NULL : rank - 1
    right = rank == MPI.Comm_size(comm) - 1 ? MPI.PROC_NULL : rank + 1
    MPI.Waitall([
        MPI.Irecv!(view(u, 1:1), comm; source = left),
        MPI.Irecv!(view(u, n:n), comm; source = right),
        MPI.Isend(view(u, 2:2), comm; dest = left),
        MPI.Isend(view(u, (n - 1):(n - 1)), comm; dest = right),
    ])
    return nothing
end

"This rank's share of the variance of the final temperature. The ranks' shares add up to the whole."
function unevenness(conductivity::Vector{Float64}, comm::MPI.Comm)
    u = [0.0; sinpi.(own_cells(comm) ./ 40).^2; 0.0]
    next, inner = copy(u), 2:(length(u) - 1)
    for _ in 1:STEPS
        exchange_halos!(u, comm)
        for i in inner
            next[i] = u[i] + conductivity[i - 1] * (u[i - 1] - 2u[i] + u[i + 1])
        end
        u, next = next, u
    end
    mean = MPI.Allreduce(sum(view(u, inner)), +, comm) / CELLS
    return sum(i -> (u[i] - mean)^2, inner) / CELLS
end

"The gradient by the conductivities of this rank's cells."
sensitivity(comm::MPI.Comm) = gradient(Reverse, unevenness, [0.2 + i / 2000 for i in own_cells(comm)], Const(comm))[1]

function main()
    MPI.Init()
    comm = MPI.COMM_WORLD
    serial = sensitivity(MPI.COMM_SELF)
    error = MPI.Allreduce(maximum(abs, sensitivity(comm) - serial[own_cells(comm)]), max, comm) / maximum(abs, serial)
    MPI.Comm_rank(comm) == 0 && println("$(MPI.Comm_size(comm)) ranks differ from one by $error of the largest slope")
    return nothing
end

main()

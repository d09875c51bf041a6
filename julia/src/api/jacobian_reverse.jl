# Jacobians in reverse mode. Each pair of sweeps seeds a batch of entries of the result, and gives that many rows for
# all arguments at once. A result that is not an array is left to `gradient`.

function jacobian(mode::ReverseMode, f::F, x, rest::Vararg{Any, N}; chunk = nothing, n_outs = nothing) where {F, N}
    args = gather(x, rest...)
    warn_without_floats(args)
    batch = chunk_batch(chunk === nothing ? Val(DEFAULT_WIDTH) : chunk)
    R = result_type((plain(f), map(plain, args)...))
    typeintersect(R, AbstractArray) === Union{} && return gradient(mode, f, args...)
    is_holomorphic(mode) &&
        refuse("Use `autodiff` with this mode.", "`jacobian` has no holomorphic form for array results.")
    g = densified(plain(f), map(plain, args))
    first_sweep = reverse_rows(mode, g, args, 0, batch)
    first_sweep === nothing && return gradient(mode, f, args...)
    y, rows = first_sweep
    n_outs === nothing ||
        n_outs === Val(size(y)) ||
        n_outs === Val(length(y)) ||
        refuse("Leave `n_outs` out.", "`n_outs` is ", n_outs, ", but the result has size ", size(y), ".")
    Js = map(arg -> is_differentiated(arg) ? new_rows(y, arg) : nothing, args)
    for done in 0:batch_size(batch):(length(y) - 1)
        if done > 0
            again, rows = something(reverse_rows(mode, g, args, done, batch), (nothing, rows))
            check_same_result(y, again)
        end
        foreach((J, x, dxs) -> J === nothing || set_rows!(J, x, length(y), done, dxs), Js, args, rows)
    end
    return styled_results(mode, Js, y, R, args)
end

"""
Computes the batch of rows that follows the first `done`. Returns the result `y` and each argument's shadows, with one
row in each lane, or `nothing` if `y` is not an array.
"""
function reverse_rows(mode::ReverseMode, f::F, args::Tuple, done::Int, batch::Batch) where {F}
    config, primals = Config(mode, batch), sweep_primals(f, args)
    shadows = (nothing, map(x -> is_differentiated(x) ? each_lane(_ -> checked_zero(x), batch) : nothing, args)...)
    structure, R = save_structure(shadows), result_type(primals)
    want = Val(holds_floats(R))
    tape, y, results = augmented_sweep(config, want, primals, shadows)
    y isa Array || return nothing
    if results !== nothing && holds_floats(typeof(y))
        eltype(y) <: Float && isconcretetype(eltype(y)) ||
            refuse(
                "Return an array of one float type, or use `jacobian(Forward, ...)`.",
                "Reverse mode cannot seed the entries of a ",
                typeof(y),
                ".",
            )
        for (lane, dy) in enumerate(result_values(R, results))
            done + lane <= length(y) && (dy[done + lane] = converted(eltype(dy), 1))
        end
    end
    accumulated = reverse_sweep(tape, results, primals, shadows)
    restore_structure!(structure)
    return y, Base.tail(accumulated)
end

"Whether the Jacobian by `x` holds one gradient with the structure of `x` for each entry of the result."
is_structured(x) = !(x isa Union{Indexed, AbstractArray{<:Number}})

function new_rows(y::Array, x)
    is_structured(x) && return Array{typeof(x)}(undef, size(y))
    check_indexed(x)
    # Refuses arrays, such as symmetric ones, whose entries are not independent.
    x isa Union{Array, Float, Tuple} || foreach(Base.Fix1(basis, x), 1:length(x))
    return Array{x isa Tuple ? typeof(sum(x)) : eltype(x)}(undef, size(y)..., dimensions(x)...)
end

function set_rows!(J::Array, x, n_rows::Int, done::Int, dxs::Tuple)
    is_structured(x) && return copyto!(J, done + 1, dxs, 1, min(length(dxs), n_rows - done))
    for lane in 1:min(length(dxs), n_rows - done), (column, entry) in enumerate(dxs[lane])
        J[(column - 1) * n_rows + done + lane] = entry
    end
    return J
end

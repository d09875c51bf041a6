# Second derivatives of scalar functions, by forward mode over reverse mode in one derivative.

"""
    hvp(f, x, v)

The product of the Hessian of `f` at `x` with `v`, by forward mode over reverse mode. `f` returns
one real number and runs once. `v` and the result have the type and structure of `x`.

```julia
hvp(x -> x[1]^2 * x[2], [1.0, 3.0], [1.0, 0.0])  # -> [6.0, 2.0]
```
"""
function hvp(f::F, x, v) where {F}
    check_second_order(hvp, x)
    _, (product,) = second_order(f, x, (direction(x, v),), checked_zero(x), (make_zero(x),))
    return product
end

"""
    hvp!(res, f, x, v)

Like [`hvp`](@ref), but overwrites `res`, which has the type and structure of `x`, and returns `nothing`.
"""
function hvp!(res, f::F, x, v) where {F}
    check_second_order(hvp!, x)
    tangent = direction(x, v)
    second_order(f, x, (tangent,), checked_zero(x), (cleared_output(hvp!, x, res),))
    return nothing
end

"""
    hvp_and_gradient!(res, grad, f, x, v)

Like [`hvp!`](@ref), and overwrites `grad` with the gradient, which costs nothing more.
"""
function hvp_and_gradient!(res, grad, f::F, x, v) where {F}
    check_second_order(hvp_and_gradient!, x)
    overlaps(res, grad) && refuse("Pass two arrays.", "The two outputs of `hvp_and_gradient!` share memory.")
    tangent = direction(x, v)
    second_order(
        f,
        x,
        (tangent,),
        cleared_output(hvp_and_gradient!, x, grad),
        (cleared_output(hvp_and_gradient!, x, res),),
    )
    return nothing
end

const HESSIAN_WIDTH = 4

"""
    hessian(f, x; chunk = Val($HESSIAN_WIDTH))

The matrix of second derivatives of `f`, which returns one real number. `x` is an array or a tuple of
floats, and the matrix has a row and a column for each of its entries. A float `x` gives a float.

`f` runs on a copy of `x`, once for each `chunk` of columns.

```julia
hessian(x -> x[1]^2 * x[2], [1.0, 3.0])  # -> [6.0 2.0; 2.0 0.0]
```
"""
function hessian(
    f::F,
    x;
    chunk = Val(x isa Union{Float, Tuple} ? min(length(x), HESSIAN_WIDTH) : HESSIAN_WIDTH),
) where {F}
    check_indexed(x)
    batch, n = chunk_batch(chunk), length(x)
    H = Matrix{x isa Tuple ? typeof(sum(x)) : eltype(x)}(undef, n, n)
    for done in 0:batch_size(batch):(n - 1)
        g, point = sweep_primals(plain(f), (x,))
        directions = each_lane(lane -> basis(x, done + lane), batch)
        _, columns = second_order(g, point, directions, checked_zero(x), each_lane(_ -> make_zero(x), batch))
        for lane in 1:min(batch_size(batch), n - done)
            for (row, entry) in enumerate(columns[lane])
                H[row, done + lane] = entry
            end
        end
    end
    return x isa Float ? H[1] : restyled_hessian(H, x)
end

"Converts `H` to the kind of matrix that suits the argument. The extension for StaticArrays adds a method."
restyled_hessian(H::Matrix, _) = H

function check_second_order(caller::Function, x)
    return is_differentiated(x) ||
        refuse(
            "Pass floats, or an array or a struct that holds them, without an annotation.",
            "`",
            nameof(caller),
            "` cannot differentiate by a ",
            typeof(x),
            ".",
        )
end

"A copy of `v` as a tangent of `x`, since `f` may write to `x` and an output may be `v` itself."
function direction(x::T, v) where {T}
    tangent = v isa T ? copy_floats(v) : converted_direction(x, v)
    check_shadow(x, tangent)
    return tangent
end

converted_direction(x, v) = refuse_part_type(x, v)
converted_direction(x::Float, v::Real) = oftype(x, v)

function converted_direction(x::Array{<:Float}, v::AbstractArray{<:Real})
    require_same("size", x, size(x), size(v))
    return copyto!(make_zero(x), v)
end

"""
Adds the gradient to `dx`, and the Hessian's product with each of the `W` `directions` to `products`. Returns both.

This is one nested derivative with `2W + 1` lanes: the directions, then the gradient, then the products. Only the
gradient's lane of the result is seeded.
"""
@inline function second_order(f::F, x, directions::NTuple{W, Any}, dx, products::NTuple{W, Any}) where {F, W}
    config = Config{2W + 1, false, false, (Level(W, false), Level(1, true)), false}()
    primals, shadows = (plain(f), x), (nothing, (directions..., dx, products...))
    R = result_type(primals)
    _, (_, lanes) = if needs_no_seed(Active, R)
        reverse_sweeps(config, nothing, primals, shadows, Val(false))
    elseif isconcretetype(R)
        R <: Float || refuse_result(R)
        reverse_sweeps(config, ntuple(lane -> converted(R, lane == W + 1), Val(2W + 1)), primals, shadows, Val(false))
    else
        boxed_sweeps(config, Active, Float, primals, shadows, (W + 1):(W + 1))
    end
    return lanes[W + 1], ntuple(lane -> lanes[W + 1 + lane], Val(W))
end

"The derivative of the `held` function along entry `i` of `x`, by central differences with one Richardson step."
function finite_partial(held::Ref{Any}, x::Array{Float64}, i::Int, relative_step::Float64)
    function slope(step)
        up, down = copy(x), copy(x)
        up[i] += step
        down[i] -= step
        width = up[i] - down[i]
        return (Float64.(held[](up)) .- Float64.(held[](down))) ./ width
    end
    step = relative_step * max(1.0, abs(x[i]))
    return (4 .* slope(step / 2) .- slope(step)) ./ 3
end

Base.@nospecializeinfer function finite_gradient(@nospecialize(f), x::Array{Float64}; step::Float64 = 1.0e-4)
    # A closure around `f` itself would be compiled for each function.
    held = Ref{Any}(f)
    return map(i -> finite_partial(held, x, i, step), LinearIndices(x))
end

"Of size `(size(f(x))..., size(x)...)`."
finite_jacobian(f, x::Array{Float64}; step::Float64 = 1.0e-4) = stack(finite_gradient(f, x; step))

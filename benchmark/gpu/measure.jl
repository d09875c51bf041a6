# Checks and times one kernel. A device has `upload`, `download`, `free` and `launch`.

const ROUNDS = 20

function primal_kernel(f::F, args::Vararg{Any, N}) where {F, N}
    f(args...)
    return nothing
end

"The kernel and its arguments, for a mode or for `nothing`."
function kernel_call(case::Case, mode, arrays::Vector, shadows::Vector)::Tuple
    args = annotations(case, NVPTX(), arrays, shadows)
    mode === nothing && return (primal_kernel, case.kernel, map(a -> a.val, args)...)
    return (derivative_kernel, mode, case.kernel, args...)
end

"""
Compares one launch with the plain function in `Float64`, and then gives the least time of several.
A gradient is checked by its product with one direction. All numbers are positive, so that the
terms of that product seldom cancel.
"""
function check_and_time(device, kernel, case::Case, mode)::Float64
    rng, step = Xoshiro(1), 1.0e-5
    inputs, direction = ([rand(rng, Float32, n) for n in case.inputs] for _ in 1:2)
    seed, blank = rand(rng, Float32, case.outputs), zeros(Float32, case.outputs)
    reference(t) = case.reference(
        (x .+ t .* v for (x, v) in zip(inputs, direction))...,
        case.constants...,
    )
    tangent = (reference(step) - reference(-step)) / 2step

    is_forward = mode isa ForwardMode
    arrays = [upload(device, a) for a in [[blank]; inputs]]
    shadows = [
        upload(device, a)
        for a in (is_forward ? [[blank]; direction] : [[seed]; map(zero, inputs)])
    ]
    args = kernel_arguments(Base.tail(kernel_call(case, mode, arrays, shadows)))
    run() = launch(device, kernel, args; case.threads, case.blocks)
    run()
    expect(what, found, wanted) = isapprox(found, wanted; rtol = 1.0e-3) ||
        error("the $what of $(case.kernel) is wrong")
    expect("value", download(device, arrays[1]), reference(0.0))
    if is_forward
        expect("tangent", download(device, shadows[1]), tangent)
    elseif mode !== nothing
        product = sum(
            dot(Float64.(download(device, dx)), v)
            for (dx, v) in zip(shadows[2:end], direction)
        )
        expect("gradient", product, dot(seed, tangent))
    end
    seconds = minimum(_ -> run(), 1:ROUNDS)
    foreach(a -> free(device, a), [arrays; shadows])
    return seconds
end

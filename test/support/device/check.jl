# Compares the derivatives that a device computes with finite differences of the plain functions.

"""
Checks a case in forward or reverse mode. `prepare(mode, kernel, args)` gives what the device launches.
"""
function check_case(
    prepare::Function,
    case::Case,
    target,
    mode,
    ::Type{T} = Float64;
    width::Int = 1,
    device = Emulator(target),
) where {T}
    values(n, seed) = T.(wave(n + seed)[(seed + 1):end])
    inputs = [values(n, 3k) for (k, n) in enumerate(case.inputs)]
    is_forward = EnzymeRS.Device.host_mode(mode) isa ForwardMode
    initial = [[zeros(T, case.outputs)]; inputs]
    given = [[values(length(a), 8lane + k) for (k, a) in enumerate(initial)] for lane in 1:width]
    is_forward && foreach(lane -> fill!(lane[1], 0), given)
    arrays, lanes... = [[upload(device, a) for a in list] for list in [[initial]; given]]
    args = annotations(with_constants_on(device, case), target, arrays, lanes...)
    launch(device, prepare(mode, case.kernel, args), case)

    rtol = T === Float64 ? 1.0e-8 : 1.0e-5
    flat = Float64.(reduce(vcat, inputs))
    parts(x) = [x[(stop - n + 1):stop] for (n, stop) in zip(case.inputs, cumsum(case.inputs))]
    reference(x) = case.reference(parts(x)..., case.constants...)
    jacobian = finite_jacobian(reference, flat)
    @test download(device, arrays[1]) ≈ reference(flat) rtol = rtol
    for (before, lane) in zip(given, lanes)
        after = [download(device, a) for a in lane]
        if is_forward
            @test after[1] ≈ jacobian * reduce(vcat, before[2:end]) rtol = rtol
        else
            @test reduce(vcat, after[2:end]) - reduce(vcat, before[2:end]) ≈ jacobian' * before[1] rtol = rtol
        end
    end
    free_all!(device)
    return nothing
end

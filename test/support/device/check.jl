# Compares emulated derivatives with finite differences of the plain functions.

"""
Checks a case in forward or reverse mode. `prepare(mode, kernel, args)` gives the function that each
thread calls.
"""
function check_case(
    prepare::Function,
    case::Case,
    target,
    mode,
    ::Type{T} = Float64;
    width::Int = 1,
) where {T}
    values(n, seed) = T.(wave(n + seed)[(seed + 1):end])
    inputs = [values(n, 3k) for (k, n) in enumerate(case.inputs)]
    is_forward = EnzymeRS.host_mode(mode) isa ForwardMode
    arrays = [[zeros(T, case.outputs)]; deepcopy(inputs)]
    given = [
        [values(length(a), 10lane + k) for (k, a) in enumerate(arrays)]
        for lane in 1:width
    ]
    is_forward && foreach(lane -> fill!(lane[1], 0), given)
    lanes = deepcopy(given)
    GC.@preserve arrays lanes begin
        args = annotations(
            case,
            target,
            DeviceVector.(arrays),
            (DeviceVector.(lane) for lane in lanes)...
        )
        emulate(prepare(mode, case.kernel, args), target; case.threads, case.blocks)
    end

    rtol = T === Float64 ? 1.0e-8 : 1.0e-5
    flat = Float64.(reduce(vcat, inputs))
    parts(x) = [
        x[(stop - n + 1):stop]
        for (n, stop) in zip(case.inputs, cumsum(case.inputs))
    ]
    reference(x) = case.reference(parts(x)..., case.constants...)
    jacobian = finite_jacobian(reference, flat)
    @test arrays[1] ≈ reference(flat) rtol = rtol
    for (before, after) in zip(given, lanes)
        if is_forward
            @test after[1] ≈ jacobian * reduce(vcat, before[2:end]) rtol = rtol
        else
            @test reduce(vcat, after[2:end]) - reduce(vcat, before[2:end]) ≈
                jacobian' * before[1] rtol = rtol
        end
    end
    return nothing
end

# Derivatives for a device without GPUCompiler. Julia's own code generator emits the function, so
# it must inline all that it calls.

using InteractiveUtils: code_llvm

"The module of a derivative, and the bound on its tape."
function device_module(target, request::EnzymeRS.Device.DeviceCall)
    plan = EnzymeRS.Device.DevicePlan(typeof(request))
    params = Base.CodegenParams(; gcstack_arg = false, safepoint_on_entry = false, debug_info_level = Cint(1))
    ir = sprint() do io
        root, types = EnzymeRS.Device.root_type(plan)(), Tuple{EnzymeRS.Device.parameter_types(plan)...}
        return code_llvm(io, root, types; raw = true, dump_module = true, optimize = false, debuginfo = :none, params)
    end
    ir = replace(ir, r"^target triple.*$"m => "target triple = \"$(triple(target))\"")
    root = String(only(match(r"^define .*@\"?(julia_DeviceRoot_\d+)"m, ir)))
    bound, derivative = EnzymeRS.Device.differentiate_for_device(typeof(request), ir, root, "derivative")
    return derivative, bound
end

function request_for(mode, f, RA::Type, args::Tuple, sweep::Symbol = :whole)
    return EnzymeRS.Device.device_call(Val(sweep), mode, RA, (Const(f), args...))
end

derivative_module(target, mode, f, args...) = device_module(target, request_for(mode, f, Const, args))[1]

"The module of a case's derivative, and the bound on its tape."
function case_module(case::Case, target, mode, T::Type = Float64)
    arrays = [DeviceVector(T[]) for _ in 0:length(case.inputs)]
    args = annotations(with_constants_on(Emulator(target), case), target, arrays, arrays)
    return device_module(target, request_for(mode, case.kernel, Const, args))
end

"A function that an emulated thread calls in place of `autodiff_deferred`, or of one of its thunks."
function deferred(target, mode, f, RA::Type, args::Tuple, sweep::Symbol = :whole)
    request = request_for(mode, f, RA, args, sweep)
    ir = replace(device_module(target, request)[1], r"^define (?=[^\n]*@derivative\()"m => "define internal ")
    getter = host_function(ir * "\ndefine ptr @address() {\nret ptr @derivative\n}", "address", Ptr{Cvoid}, [])
    address = Base.invokelatest(getter)
    return (seeds = nothing, tape = nothing) -> EnzymeRS.Device.call_on_device(
        address,
        request,
        (Const(f), args...),
        seeds,
        tape,
    )
end

check_standalone(case::Case, target, args...; options...) = check_case(
    case,
    target,
    args...;
    options...,
) do mode, kernel, annotated
    return deferred(target, mode, kernel, Const, annotated)
end

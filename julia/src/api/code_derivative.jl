"""
    EnzymeRS.code_derivative([io,] mode, f, [ReturnActivity,] args...)

Prints the LLVM IR of the derivative that [`autodiff`](@ref) runs for the same arguments, as
it is before Julia optimises it. `mode` is a form of `Forward` or `Reverse`.
"""
function code_derivative(io::IO, mode::Union{ForwardMode, ReverseMode}, f, RA::Type{<:Annotation}, args...)
    call = (annotate(f), args...)
    batch = check_annotations(mode, RA, typeof(call))
    kind = mode isa ForwardMode ? :forward : :reverse
    print(io, derivative_ir(kind, Config(mode, batch), map(primal, call), map(a -> lanes(a, batch), call)))
    return nothing
end

function code_derivative(io::IO, mode::Union{ForwardMode, ReverseMode}, f, args...)
    return code_derivative(io, mode, f, Annotation, args...)
end

code_derivative(mode::Mode, f, args...) = code_derivative(stdout, mode, f, args...)

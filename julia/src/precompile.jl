"Puts what a first derivative needs into the package image."
module Precompilation

using LinearAlgebra: LinearAlgebra
using ..Compat, ..Annotations, ..Shadows, ..Native, ..Engine, ..API

# Inference evaluates these while it compiles a first call, and shadows of any type use the
# rest, so they go into the package image.
let x = (1.0, [[1.0]], Any[1.0, Ref(1.0)], Dict(1 => 1.0))
    for mode in (Forward, Reverse)
        check_annotations(mode, Annotation, Tuple{Const{typeof(sin)}, Duplicated{typeof(x)}})
    end
    for value in (x, [1.0])
        shadow = checked_zero(value)
        remake_zero!(shadow)
        restore_structure!(save_structure((shadow,)))
    end
    zero_inline((1.0, 1))
    adjoint_lanes(inside(Nesting{:forward, typeof(Config(Forward, Val(1))), false}(), Config(Reverse, Val(1)), true))
    precompile(with_parameter, (Mode, Int, Any))
end

# A first derivative would otherwise compile the generator and the runtime. The derivatives that
# these calls leave in the image are of private functions, so none can be stale for a user.

sample_step(x::Vector{Float64}, scale::Float64) = x[1] * scale
sample_static(x::Vector{Float64}, data::Vector{Float64}) = sample_step(x .* data, x[2])
sample_dynamic(x::Vector{Float64}, steps::Vector{Any}) = steps[1](x, x[2])::Float64

# The rules of linear algebra take longer to compile than most derivatives that call them.
function sample_matrices(x::Vector{Float64})
    a = [x x.^2] * [x reverse(x)]'
    factor = LinearAlgebra.cholesky(LinearAlgebra.Symmetric(a'a))
    return LinearAlgebra.dot(factor \ (a * x), a \ x) + LinearAlgebra.logabsdet(a)[1]
end

if Compat.generating_output() && load_library_for_image()
    let x = [1.0, 2.0]
        gradient(Reverse, sample_static, x, Const(copy(x)))
        gradient(Reverse, sample_dynamic, x, Const(Any[sample_step]))
        gradient(Reverse, sample_matrices, x)
        autodiff(Forward, sample_dynamic, Duplicated(x, copy(x)), Const(Any[sample_step]))
    end
    drop_idle_tapes()
    precompile(copy_arrays!, (Tape,))
    precompile(grow_bytes!, (Tape,))
    precompile(grow_objects!, (Tape,))
end

end

"""
The functions that users call. They check their arguments, and turn annotations into the values and shadows that
the engine's sweeps take.
"""
module API

using LinearAlgebra: LinearAlgebra, Hermitian, Symmetric
using Random: Random
using ..Errors, ..Compat, ..Layouts, ..Annotations, ..Shadows, ..Overlays, ..Engine, ..Device
using ..EnzymeRules: EnzymeRules
import ..Annotations: tape_type
import ..Shadows: reach, scope, visit, visit_box
import ..Overlays: overlay

export AutoEnzymeRS, DEFAULT_WIDTH, @import_frule, @import_rrule, autodiff, autodiff_deferred, autodiff_deferred_thunk
export autodiff_thunk, backend_for, checked_zero, chunkedonehot, code_derivative, default_chunk, gather, gradient
export gradient!, guess_activity, hessian, hvp, hvp!, hvp_and_gradient!, imported_augmented, imported_forward
export imported_reverse, jacobian, onehot, restyled, restyled_hessian, restyled_value, tape_report, test_derivative

# Functions with methods in several files.
function autodiff end
function autodiff_thunk end
function gradient end
function gradient! end
function hessian end
function hvp end
function jacobian end

include("arguments.jl")
include("autodiff.jl")
include("holomorphic.jl")
include("thunks.jl")
include("split_forward.jl")
include("split_reverse.jl")
include("deferred.jl")
include("gradient.jl")
include("onehot.jl")
include("jacobian.jl")
include("jacobian_forward.jl")
include("jacobian_reverse.jl")
include("hessian.jl")
include("mistakes.jl")
include("ignored_settings.jl")
include("code_derivative.jl")
include("test_derivative/test_derivative.jl")
include("ecosystem.jl")
include("elements.jl")
include("nested.jl")
include("tape_report.jl")

end

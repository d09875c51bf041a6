"""
Turns a call signature into one unoptimised LLVM module of all that may need a derivative, with
the facts that the core reads. Only this module knows the internals of Julia's compiler.
"""
module Frontend

using Base: Compiler, IdSet
using Core: Argument, CodeInfo, CodeInstance, DebugInfo, MethodInstance, MethodMatch
using Core: PhiNode, PiNode, ReturnNode, SSAValue
using .Compiler: IRCode, InferenceResult, NewInstruction
using ..EnzymeRS: C_PRIMITIVES, Primitive, ValueError, field_at, splat_new
using ..EnzymeRS: @library, library_function, log_stage, refuse
using ..EnzymeRS: Annotation, Float, has_mutable_floats, holds_floats
using ..EnzymeRS: EnzymeRules, math_name, overlay, original, cut, graft, copy_elements!
using ..EnzymeRS: Formatting, LibraryFunction, Opaque, Output, Query, INSPECTING_BUILTINS
using ..EnzymeRS: Refusal, Watch, call_observed, call_watched, perform_output
using ..EnzymeRS: OPAQUE_FIELD, TYPE_PARAMETER, require_constant, check_last_field, Lookup
using ..EnzymeRS: has_acquired, will_release
using ..EnzymeRS: read_element, read_member, write_element!, write_member!
using ..EnzymeRS: call_inactive, RuleMarker, read_global, write_global!, update_global!
using ..EnzymeRS: has_derivative, is_constant, overlay_within, skips_by_value, wraps_iszero
using ..EnzymeRS: PatternFlag
using ..EnzymeRS: Const, RuleFamily, rule_family, c_function, constant_field

"""
Calls a function of Julia's compiler as Julia does, in the world that it was compiled for. In a
later one, packages may have invalidated it, and compiling it again takes many seconds.
"""
in_compiler(@nospecialize(call...)) = Base.invoke_in_typeinf_world(call...)

include("protection.jl")
include("finally.jl")
include("inference.jl")
include("native.jl")
include("callees.jl")
include("rewrite.jl")
include("equalities.jl")
include("patterns.jl")
include("rules.jl")
include("footprint.jl")
include("inactive.jl")
include("checks.jl")
include("caches.jl")
include("primitives.jl")
include("overlaid.jl")
include("typed.jl")
include("objects.jl")
include("emit.jl")
include("precompile.jl")

end

using .Frontend: NativeCallee, Program, lacks_code, protection, resolve_native, with_program

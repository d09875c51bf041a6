"""
Turns a call signature into one unoptimised LLVM module of all that may need a derivative, with the facts that the
core reads.

Starting from the entry, each function's optimised Julia IR is taken with the calls of the rule tables still in it.
`rewrite.jl` replaces those calls, and decides for each other callee whether it needs a body. Julia's code generator
then emits all bodies into one module. It knows nothing of modes.
"""
module Frontend

using Core: Argument, CodeInfo, CodeInstance, MethodInstance, MethodMatch, PhiNode, PiNode, ReturnNode, SSAValue
using ..Errors, ..Compat, ..Layouts, ..Annotations, ..Native, ..Overlays
using ..Compat: ForeignCall, IRCode, NativeCallee, SelectiveInference, allows_specsig, constant, dispatch
using ..Compat: has_constant_result, has_native_specsig, infer, inferred_value, insert_before!, is_effect_free
using ..Compat: touches_only_arguments, type_at, type_of
using ..EnzymeRules: EnzymeRules

export Program, StoreObserver, native_instance, note_bytes!, note_store!, reporting_closure, rule_methods
export with_program, written_operands

include("tables.jl")
include("library_code.jl")
include("inlining.jl")
include("callees.jl")
include("rewrite.jl")
include("guesses.jl")
include("equalities.jl")
include("patterns.jl")
include("rules.jl")
include("footprint.jl")
include("inactive.jl")
include("checks.jl")
include("caches.jl")
include("stores.jl")
include("primitives.jl")
include("unions.jl")
include("typed.jl")
include("objects.jl")
include("emit.jl")
include("precompile.jl")

end

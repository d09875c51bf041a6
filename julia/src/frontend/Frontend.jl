"""
Turns a call signature into one unoptimised LLVM module, which holds every function that may need a derivative and the
facts that the core reads. The module does not depend on the mode of differentiation.

1. Starting from the entry, each function is inferred and optimised, except that a call with an entry in a rule table
   (`tables.jl`) is not inlined (`inlining.jl`).
2. `rewrite.jl` replaces those calls. For each other callee, `callees.jl` decides whether the module needs its body.
3. `emit.jl` has Julia's code generator emit all the bodies into one module.

Most other files are rewrites that `rewrite.jl` applies to one kind of statement. `device.jl` takes its place in a
GPU kernel.
"""
module Frontend

using Core: Argument, CodeInfo, CodeInstance, MethodInstance, MethodMatch, PhiNode, PiNode, ReturnNode, SSAValue
using ..Errors, ..Compat, ..Layouts, ..Annotations, ..Native, ..Overlays
using ..Compat: ForeignCall, IRCode, NativeCallee, SelectiveInference, allows_specsig, constant, dispatch
using ..Compat: has_constant_result, has_native_specsig, infer, inferred_value, insert_before!, is_effect_free
using ..Compat: touches_only_arguments, type_at, type_of
using ..EnzymeRules: EnzymeRules
using ..Shadows: check_shared

export BOXED_RULES, Program, SCALAR_RULES, StoreObserver, TYPED_RULES, native_instance, note_bytes!, note_store!
export has_plain_body, meets_early_overlay, reporting_closure, rule_methods, with_early_overlays, with_program
export AliasStore, AliasWrites, DISPATCHING_BUILTINS, HolderField, alias_writes, alias_writes_after, endangered_paths
export is_library, is_output, may_have_effects, note_output!, paths_written_after, written_operands, written_paths
export declared_outputs, note_handed!, note_signal!, note_wait!

include("tables.jl")
include("library_code.jl")
include("inlining.jl")
include("early_overlays.jl")
include("callees.jl")
include("rewrite.jl")
include("guesses.jl")
include("fusion.jl")
include("equalities.jl")
include("patterns.jl")
include("rules.jl")
include("typed_rules.jl")
include("effects.jl")
include("footprint.jl")
include("inactive.jl")
include("alias_search.jl")
include("holder_fields.jl")
include("aliases.jl")
include("dispatched_writes.jl")
include("checks.jl")
include("caches.jl")
include("stores.jl")
include("c_stores.jl")
include("requests.jl")
include("shared_stores.jl")
include("primitives.jl")
include("unions.jl")
include("typed.jl")
include("objects.jl")
include("emit.jl")
include("device.jl")
include("precompile.jl")

end

"""
Turns a call signature into one unoptimised LLVM module of all that may need a derivative, with
the facts that the core reads. Only this module knows the internals of Julia's compiler.
"""
module Frontend

using Base: Compiler, IdSet
using Core: Argument, CodeInfo, CodeInstance, DebugInfo, MethodInstance, MethodMatch
using Core: PhiNode, PiNode, ReturnNode, SSAValue
using .Compiler: IRCode, InferenceResult, NewInstruction
using ..Errors, ..Layouts, ..Annotations, ..Native, ..Overlays
using ..EnzymeRules: EnzymeRules

export Program, lacks_code, matches, only_match, resolve_native, rule_methods, with_program, written_operands

"""
Calls a function of Julia's compiler as Julia does, in the world that it was compiled for. In a
later one, packages may have invalidated it, and compiling it again takes many seconds.
"""
in_compiler(@nospecialize(call...)) = Base.invoke_in_typeinf_world(call...)

include("protection.jl")
include("finally.jl")
include("inference.jl")
include("native.jl")
include("library_code.jl")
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

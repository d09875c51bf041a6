"""
All that depends on the version of Julia: its compiler, its code generator, the C functions of its runtime, and the
private names of Base. `test/package/compat.jl` checks that no other module uses those. The library's counterpart is
`crates/enzymers-core/src/facts/abi`.
"""
module Compat

using Base: Compiler
using Core: CodeInfo, CodeInstance, DebugInfo, MethodInstance, MethodMatch, SSAValue
using .Compiler: IRCode, InferenceResult
using ..Errors

export Compat, check_stack, inferred_return_type, lacks_code, matches, method_instance, only_match, resolve_native

include("methods.jl")
include("ir.jl")
include("finally.jl")
include("inference.jl")
include("codegen.jl")
include("native_code.jl")
include("stack.jl")

end

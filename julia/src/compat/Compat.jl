"""
All that depends on the version of Julia: its compiler, its code generator, the C functions of its runtime, and the
private names of Base. `test/package/compat.jl` checks that no other module uses those. The library's counterpart is
`crates/enzymers-core/src/facts/abi`.
"""
module Compat

using Base: Compiler
using Core: CodeInfo, CodeInstance, DebugInfo, MethodInstance, MethodMatch, SSAValue
using .Compiler: IRCode, InferenceResult
using Libdl: Libdl
using Random: Random
using ..Errors

export C_PRIMITIVES, Compat, Primitive, Table, address, box_at, box_vector, call_boxes, check_stack
export inferred_return_type, is_among, lacks_code, matches, method_instance, only_match, raw_getfield, raw_setfield!
export OwnStorage, own_storage, resolve_native, shallow_copy, store_pointer!, thrown_exception

const JULIA_RELEASE = string(VERSION)
const JULIA_SERIES = string(VERSION.major, '.', VERSION.minor)

function refuse_julia(missing_part::String)
    return refuse(
        "Use another release of Julia $JULIA_SERIES, and please report this.",
        "EnzymeRS needs $missing_part, which this Julia $VERSION does not have.",
    )
end

include("names.jl")
include("runtime.jl")
include("elements.jl")
include("primitives.jl")
include("methods.jl")
include("bodies.jl")
include("boxed_calls.jl")
include("ir.jl")
include("finally.jl")
include("inference.jl")
include("folded_calls.jl")
include("redirected_calls.jl")
include("closures.jl")
include("codegen.jl")
include("native_code.jl")
include("device_code.jl")
include("storage.jl")
include("stack.jl")

end

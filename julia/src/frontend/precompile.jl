# Runs the front end once while the package precompiles, so that the first derivative need not
# compile it. The library may not be built yet, so the steps that call it are only compiled.

const SAMPLE_SCALE = Ref(1.0)

function sample_program(x::Vector{Float64}, others::Vector{Any})
    y = exp.(x) .* x[1]
    total = sum(v -> @fastmath(exp(v)) + cut(v)^5, y) + max(sincos(x[1])...)
    total > 0 || error("the total is $total")
    total += sum(hypot(x[i], x[i + 1]) for i in 1:2:(length(x) - 1)) + SAMPLE_SCALE[]
    return total + (copy(others)[1]::Float64) + length(string(others[2]))
end

if Compat.generating_output()
    let signature = Tuple{typeof(sample_program), Vector{Float64}, Vector{Any}}
        Compat.free_native(emit_graph(call_graph(signature, Base.get_world_counter())))
    end
    precompile(with_program, (Any, Type{<:Tuple}, UInt, RuleCalls, Int, Bool))
    precompile(written_paths, (DataType,))
    precompile(annotate_module, (CallGraph, Ptr{Cvoid}))
    precompile(resolve_native, (NativeCallee,))
    precompile(verified_text, (Program,))
end

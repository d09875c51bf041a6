# Code for a device, which can call nothing that Julia has compiled. So its module needs a body for every callee.

"Julia's optimised code for `code`, as the inference's interpreter makes it without regard to the rule tables."
function plain_source(inference::SelectiveInference, code::CodeInstance)::CodeInfo
    interpreter, instance = inference.interpreter, method_instance(code)
    has_constant_result(code) && return Compiler.codeinfo_for_const(interpreter, instance, code.rettype_const)
    return with_interpreter(inference, Compiler.typeinf_code, interpreter, instance, true)
end

"Appends to a list for `emit_native` the plain code of all that it invokes and does not hold, at any depth."
function add_plain_callees!(code::Vector{Any}, inference::SelectiveInference)::Vector{Any}
    known, next = IdSet{Any}(code[1:2:end]), 2
    while next <= length(code)
        for statement in (code[next]::CodeInfo).code
            callee = Meta.isexpr(statement, (:invoke, :invoke_modify)) ? statement.args[1] : nothing
            (callee isa CodeInstance && !(callee in known)) || continue
            push!(known, callee)
            push!(code, callee, plain_source(inference, callee))
        end
        next += 2
    end
    return code
end

"Like `emit_native`, into an `LLVMOrcThreadSafeModuleRef` that names the device's target."
function emit_for_device(code::Vector{Any}, target::Ptr{Cvoid}, debug_info_kind::Cint)::NativeOutput
    parameters = Base.CodegenParams(;
        track_allocations = false,
        code_coverage = false,
        prefer_specsig = true,
        gnu_pubnames = false,
        debug_info_kind,
        safepoint_on_entry = false,
        gcstack_arg = false,
        force_emit_all = true,
    )
    return @ccall jl_emit_native(
        code::Any,
        target::Ptr{Cvoid},
        parameters::Ref{Base.CodegenParams},
        false::Cint,
    )::NativeOutput
end

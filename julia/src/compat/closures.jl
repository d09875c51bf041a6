# Runs a method's optimised IR after it has been edited.

"The IR that Julia itself would compile for `instance`, or `nothing` if it has inlined no call."
function inlined_ir(inference::SelectiveInference, instance::MethodInstance)::Union{Nothing, IRCode}
    ir, _ = in_compiler(Compiler.typeinf_ircode, inference.interpreter, instance, nothing)
    return ir isa IRCode && !isempty(ir.debuginfo.edges) ? ir : nothing
end

"Whether the statement at `index` is known to change nothing."
is_effect_free_at(ir::IRCode, index::Int) = Compiler.has_flag(ir.stmts.flag[index], Compiler.IR_FLAG_EFFECT_FREE)

"""
An opaque closure that runs `ir` in the present world, on its arguments after the first. The IR must use neither that
first argument nor a static parameter.
"""
function closure_from(ir::IRCode)
    ir.argtypes[1] = Tuple{}
    return Core.OpaqueClosure(compacted(ir))
end

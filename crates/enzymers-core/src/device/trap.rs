//! Errors at run time, which on a device end the kernel.

use crate::{
    derive::Workspace,
    ir::{Builder, Function, Op, Value},
    llvm::{self, FloatPredicate, Linkage, Module, Position, Type},
};

/// On a function that does nothing but trap: the reason, which a back end may report first.
pub const TRAP: &str = "enzymers_trap";

fn trapping_function(module: &Module, reason: &str) -> llvm::Function {
    let has_reason =
        |function: &llvm::Function| function.attribute_text(Position::Function, TRAP).as_deref() == Some(reason);
    module.functions().into_iter().find(has_reason).unwrap_or_else(|| {
        let name = format!("{TRAP}_{}", module.functions().len());
        let function = module.add_function(&name, Type::function(module.context().void(), &[], false));
        function.set_linkage(Linkage::LLVMInternalLinkage);
        function.set_attribute_text(Position::Function, TRAP, reason);
        for flag in ["noinline", "noreturn", "cold"] {
            function.add_flag(Position::Function, flag);
        }
        let (builder, trap) = (llvm::Builder::new(module.context()), module.intrinsic("llvm.trap", &[]).expect("trap"));
        builder.move_to_end(function.append_block());
        builder.call(trap.signature(), *trap, &[], &[]);
        builder.unreachable();
        function
    })
}

pub fn trap(builder: &mut Builder, reason: &str) {
    builder.call_external(trapping_function(builder.module, reason), &[]);
}

/// Traps if the condition holds, without adding a block to the builder's function.
pub fn trap_if(builder: &mut Builder, workspace: &mut Workspace, condition: Value, reason: &str) {
    let mut check = Function::inlined("trap_if");
    let param = check.add_param(builder.ty(condition));
    let inner = &mut Builder::new(&mut check, workspace.module);
    inner.when(param, |builder| trap(builder, reason));
    inner.ret(&[]);
    builder.call(workspace.program.push(check), &[condition], &[]);
}

/// Whether a condition holds, for any element if it is a vector.
pub fn any(builder: &mut Builder, condition: Value) -> Value {
    match builder.ty(condition).vector_length() {
        Some(_) => builder.intrinsic("llvm.vector.reduce.or", &[builder.ty(condition)], &[condition])[0],
        None => condition,
    }
}

/// A tangent or an adjoint that is NaN traps, with the source position in the reason.
pub fn expand_nan_checks(function: &mut Function, workspace: &mut Workspace) {
    function.rewrite(workspace.module, function.blocks.keys(), |builder, inst| {
        let (Op::CheckNan, &[tangent, _]) = (&builder[inst].op, &builder[inst].args[..]) else { return None };
        let frames = workspace.frames(builder);
        // Base's files have no directory, and only say which operation it was.
        let frame = frames.iter().find(|frame| frame.file.contains(['/', '\\'])).or(frames.first());
        let reason =
            format!("a derivative became NaN{}", frame.map(|frame| format!(" in {frame}")).unwrap_or_default());
        let is_nan = builder.compare_floats(FloatPredicate::LLVMRealUNO, tangent, tangent);
        let is_nan = any(builder, is_nan);
        trap_if(builder, workspace, is_nan, &reason);
        Some([tangent].into_iter().collect())
    });
}

//! Implements guarded calls of code outside the module, by a real exception handler around each.
//!
//! [Exception lowering](crate::normalize::make_exceptions_explicit) has assumed that a guarded call returns with a flag
//! set if its callee throws. A callee with a body was rewritten to do so. Any other is wrapped:
//!
//! ```text
//! r = guarded call g(x)    =>    if enter_handler() { v = call g(x); pop_handler } else { pop_handler; start_unwinding! }
//!                                r = phi [v, 0]
//! ```
//!
//! `start_unwinding!` is a function of the package. It sets the flag, or rethrows what the program may not catch.

use rustc_hash::FxHashMap;

use super::JuliaHost;
use crate::{
    derive::tape::tape,
    facts::abi::{Symbol, space},
    ir::{Access, AliasClass, Builder, Callee, Function, Inst, Op, Value},
    llvm::{Position, Type},
};

/// Two offsets in Julia's task, in bytes from the task's state. They change between builds of Julia, so the package
/// measures them.
#[derive(Clone, Copy, Default)]
pub struct TaskLayout {
    /// The start of the task.
    pub task: i64,
    /// The field that points to the innermost handler.
    pub handler: i64,
}

impl TaskLayout {
    pub(super) fn emit_task(self, builder: &mut Builder) -> Value {
        let state = builder.value(Op::TaskState, &[], builder.context().pointer(space::RAW));
        let distance = builder.word(self.task);
        builder.offset(state, distance)
    }
}

pub fn add_handlers(host: &mut JuliaHost, function: &mut Function) {
    let needs_handler = |function: &Function, inst: Inst| {
        function[inst].op.as_call().is_some_and(|call| call.guarded && !matches!(call.callee, Callee::Defined(_)))
    };
    if !function.all_insts().any(|inst| needs_handler(function, inst)) {
        return;
    }
    let (builder, mut replacements) = (&mut Builder::new(function, host.module), FxHashMap::default());
    for block in builder.blocks.keys() {
        builder.refill(block, |builder, inst| {
            if needs_handler(builder, inst) {
                handle(host, builder, inst, &mut replacements)
            } else {
                builder.place(inst)
            }
        });
    }
    builder.function.replace_values(&replacements);
}

fn handle(host: &mut JuliaHost, builder: &mut Builder, call: Inst, replacements: &mut FxHashMap<Value, Value>) {
    builder.origin = builder[call].origin;
    let (layout, context) = (host.task, builder.context());
    let (raw, void, int) = (context.pointer(space::RAW), context.void(), context.int(32));
    let (state, task, levels) =
        (builder.value(Op::TaskState, &[], raw), layout.emit_task(builder), builder.int(int, 1));
    let enter = builder
        .module
        .declare(Symbol::EnterHandler.name(), Type::function(context.structure(&[int, raw]), &[raw], false));
    enter.add_flag(Position::Function, "returns_twice");
    let entered = builder.call_external(enter, &[task]);
    let [attempt, caught, done] = [(); 3].map(|()| builder.function.add_block());
    let is_first_return = builder.is_zero(entered[0]);
    builder.branch(is_first_return, attempt, caught);

    builder.block = attempt;
    let innermost = builder.field(state, layout.handler as u64);
    builder.store(entered[1], innermost, Access::new(AliasClass::Unknown, 8));
    let data = builder[call].clone();
    let types: Vec<Type> = data.results.iter().map(|&result| builder.ty(result)).collect();
    let copy = builder.inst(data.op, &data.args, &types);
    builder.call_runtime(Symbol::PopHandlerWithoutThrow, void, &[task, levels]);
    builder.jump(done);

    builder.block = caught;
    builder.call_runtime(Symbol::PopHandler, void, &[task, levels]);
    let tape = tape(builder);
    host.call(builder, "start_unwinding!", &[tape]);
    builder.jump(done);

    builder.block = done;
    for (&old, new) in data.results.iter().zip(builder[copy].results.clone()) {
        let nothing = builder.zero(builder.ty(old));
        replacements.insert(old, builder.phi(builder.ty(old), &[(attempt, new), (caught, nothing)]));
    }
}

//! Puts a real exception handler around each guarded call that is left to Julia.

use rustc_hash::FxHashMap;

use super::{Runtime, runtime};
use crate::{
    facts::abi::{Symbol, space},
    ir::{Access, AliasClass, Builder, Callee, Function, Inst, Op, Value},
    llvm::{Position, Type},
};

/// Where a task's state and its innermost handler are, in Julia 1.12.
const TASK_FROM_STATE: i64 = -152;
const HANDLER_IN_STATE: u64 = 32;

pub fn add_handlers(runtime: &mut Runtime, function: &mut Function) {
    let needs_handler = |function: &Function, inst: Inst| {
        function[inst].op.as_call().is_some_and(|call| call.guarded && !matches!(call.callee, Callee::Defined(_)))
    };
    let (builder, mut replacements) = (&mut Builder::new(function, runtime.module), FxHashMap::default());
    for block in builder.blocks.keys() {
        builder.refill(block, |builder, inst| {
            if needs_handler(builder, inst) {
                handle(runtime, builder, inst, &mut replacements)
            } else {
                builder.place(inst)
            }
        });
    }
    builder.function.replace_values(&replacements);
}

fn handle(runtime: &mut Runtime, builder: &mut Builder, call: Inst, replacements: &mut FxHashMap<Value, Value>) {
    let context = builder.context();
    let (raw, void, int) = (context.pointer(space::RAW), context.void(), context.int(32));
    let (state, distance, levels) =
        (builder.value(Op::TaskState, &[], raw), builder.word(TASK_FROM_STATE), builder.int(int, 1));
    let task = builder.offset(state, distance);
    let enter = builder
        .module
        .declare(Symbol::EnterHandler.name(), Type::function(context.structure(&[int, raw]), &[raw], false));
    enter.add_flag(Position::Function, "returns_twice");
    let entered = builder.call_external(enter, &[task]);
    let [attempt, caught, done] = [(); 3].map(|()| builder.function.add_block());
    let is_first_return = builder.is_zero(entered[0]);
    builder.branch(is_first_return, attempt, caught);

    builder.block = attempt;
    let innermost = builder.field(state, HANDLER_IN_STATE);
    builder.store(entered[1], innermost, Access::new(AliasClass::Unknown, 8));
    let data = builder[call].clone();
    let types: Vec<Type> = data.results.iter().map(|&result| builder.ty(result)).collect();
    let copy = builder.inst(data.op, &data.args, &types);
    builder.call_runtime(Symbol::PopHandlerWithoutThrow, void, &[task, levels]);
    builder.jump(done);

    builder.block = caught;
    builder.call_runtime(Symbol::PopHandler, void, &[task, levels]);
    let tape = runtime::tape(builder);
    runtime.call(builder, "start_unwinding!", &[tape]);
    builder.jump(done);

    builder.block = done;
    for (&old, new) in data.results.iter().zip(builder[copy].results.clone()) {
        let nothing = builder.zero(builder.ty(old));
        replacements.insert(old, builder.phi(builder.ty(old), &[(attempt, new), (caught, nothing)]));
    }
}

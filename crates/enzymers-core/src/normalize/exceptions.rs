//! Lowers the exceptions that the program catches from `setjmp` and `longjmp` to a flag and explicit branches.
//!
//! A throw jumps over frames that have not yet written their part of the tape, so the reverse sweep could not retrace
//! it. Instead each call in a `try` block that may throw is *guarded*: if it throws, it returns at once with a flag
//! set, and a branch on the flag goes to the `catch` block.
//!
//! ```text
//! t = enter_handler                    t = enter_handler
//! branch t, body, handler              branch t, body, pass_on
//! body:                                body:
//!   r = call g(x)               =>       r = guarded call g_guarded(x)
//!   ...                                  branch threw(), landing, rest
//!                                      landing: caught(); jump handler
//!                                      pass_on: pop_handler; rethrow
//! ```
//!
//! A callee with a body is cloned. In the clone all calls are guarded, and the function returns early when the flag is
//! set. So the later stages see only branches, and reverse mode reverses exactly the part that ran.
//!
//! The block's real handler stays, because leaving it restores the task's state. Only exceptions that the flag does not
//! report reach it, such as an interrupt or a refusal, and it rethrows them. If it belongs to a `finally` block, a
//! [clone of that block](super::cleanup) runs first.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{
    cleanup::{copy_cleanups, slot_of},
    open_handlers::{closed_handlers, has_handlers},
};
use crate::{
    facts::abi::Symbol,
    ir::{Block, Builder, Call, Callee, Cfg, Function, FunctionId, Inst, Marker, Meaning, Op, Program, Value},
    llvm::{self, Linkage, Module, Position},
};

pub fn make_exceptions_explicit(program: &mut Program, module: &Module) {
    let mut pending: Vec<(FunctionId, bool)> =
        program.iter().filter(|entry| has_handlers(entry.1)).map(|entry| (entry.0, false)).collect();
    if pending.is_empty() {
        return;
    }
    let originals = program.clone();
    let is_rethrow = |call: &Call| match call.callee {
        Callee::Defined(callee) => originals[callee].source_name() == "rethrow",
        Callee::External(callee) => {
            Symbol::Rethrow.is(&callee.name())
                || callee.attribute_text(Position::Function, crate::facts::NAME).is_some_and(|name| name == "rethrow")
        }
        Callee::Indirect => false,
    };
    let mut copies: FxHashMap<FunctionId, FunctionId> = FxHashMap::default();
    while let Some((id, guards_all)) = pending.pop() {
        let mut function = std::mem::take(&mut program[id]);
        let mut copy_of = |original: FunctionId| {
            *copies.entry(original).or_insert_with(|| {
                let copy = program.push(copy(&originals[original], module));
                pending.push((copy, true));
                copy
            })
        };
        Guard { builder: Builder::new(&mut function, module), early_return: None, landings: FxHashMap::default() }.run(
            guards_all,
            &mut copy_of,
            &is_rethrow,
        );
        program[id] = function;
    }
}

fn copy(original: &Function, module: &Module) -> Function {
    let mut copy = original.clone();
    copy.origin = original.origin.map(|origin| {
        let declared = module.add_function(&format!("{}_guarded", original.name), origin.signature());
        declared.set_linkage(Linkage::LLVMInternalLinkage);
        declared.set_calling_convention(origin.calling_convention());
        for position in
            (0..origin.parameters().len()).map(Position::Parameter).chain([Position::Result, Position::Function])
        {
            for attribute in origin.attributes(position) {
                declared.add_attribute(position, attribute);
            }
        }
        for (position, name) in Call::PROMISES {
            declared.remove_attribute(position, name);
        }
        declared
    });
    copy
}

fn callee_name(call: &Call) -> String {
    if let Callee::External(callee) = call.callee { callee.name() } else { String::new() }
}

fn may_throw(call: &Call) -> bool {
    match call.meaning {
        Meaning::Defined | Meaning::Boxed | Meaning::Inactive | Meaning::Ruled | Meaning::Unknown(_) => true,
        Meaning::TypedRule(_) => true,
        // Julia's own functions check their domains.
        Meaning::Math(_) => !callee_name(call).starts_with("llvm."),
        Meaning::Throw => true,
        _ => false,
    }
}

struct Guard<'a> {
    builder: Builder<'a>,
    early_return: Option<Block>,
    /// For each `catch` block, the block before it that clears the flag.
    landings: FxHashMap<Block, Block>,
}

impl Guard<'_> {
    fn run(
        mut self,
        guards_all: bool,
        copy_of: &mut dyn FnMut(FunctionId) -> FunctionId,
        is_rethrow: &dyn Fn(&Call) -> bool,
    ) {
        // The `catch` blocks around the start of each block, innermost last.
        let mut handlers: FxHashMap<Block, Vec<Block>> = FxHashMap::from_iter([(Function::ENTRY, Vec::new())]);
        let order = Cfg::reverse_postorder(&self.builder);
        let cleanups = copy_cleanups(&mut self.builder, is_rethrow);
        for block in order {
            let mut stack = handlers[&block].clone();
            let successors = self.builder.successors(block);
            let mut entered = None;
            self.builder.block = block;
            for inst in std::mem::take(&mut self.builder.function.blocks[block]) {
                self.builder.origin = self.builder[inst].origin;
                let data = self.builder[inst].clone();
                let has_cleanup = stack.iter().any(|handler| cleanups.contains_key(handler));
                match &data.op {
                    Op::Call(call) if call.meaning == Meaning::EnterHandler => entered = Some(data.args[0]),
                    Op::Call(call) if call.meaning == Meaning::Marker(Marker::Finally) => continue,
                    Op::Call(_) if closed_handlers(&self.builder, inst) > 0 => {
                        stack.truncate(stack.len().saturating_sub(closed_handlers(&self.builder, inst)));
                    }
                    Op::Call(call) if (guards_all || !stack.is_empty()) && may_throw(call) => {
                        self.guard(inst, call, stack.last().copied(), copy_of);
                        self.keep_inside(inst, has_cleanup);
                        continue;
                    }
                    Op::Cast(llvm::Opcode::LLVMBitCast) => {
                        self.builder.place(inst);
                        self.keep_inside(inst, has_cleanup);
                        continue;
                    }
                    &Op::Branch { targets: [_, handler], .. } if entered.is_some() => {
                        stack.push(handler);
                        let cleanup = cleanups.get(&handler).copied();
                        self.builder.function[inst].op.targets_mut()[1] =
                            cleanup.unwrap_or_else(|| self.pass_on(entered.expect("the task")));
                    }
                    // Julia makes the variables that a handler reads volatile for the sake of `longjmp`. The handler is
                    // now reached by a branch, so LLVM may promote them.
                    Op::Load(_) | Op::Store(_) => {
                        let is_local = slot_of(&self.builder, data.args[data.args.len() - 1]).is_some();
                        if let Op::Load(access) | Op::Store(access) = &mut self.builder.function[inst].op {
                            access.volatile &= !is_local;
                        }
                    }
                    _ => {}
                }
                self.builder.place(inst);
            }
            for successor in successors {
                self.builder.function.rename_predecessor(successor, block, self.builder.block);
                handlers.entry(successor).or_insert_with(|| stack.clone());
            }
        }
    }

    /// An instruction without effects may still be refused. LLVM must not move it past the end of its `try` block.
    fn keep_inside(&mut self, inst: Inst, has_cleanup: bool) {
        for result in self.builder[inst].results.clone() {
            if has_cleanup && self.builder.ty(result).is_float() {
                self.builder.marker(Marker::Needed, self.builder.context().void(), &[result]);
            }
        }
    }

    /// A block that leaves the handler and throws the exception again.
    fn pass_on(&mut self, task: Value) -> Block {
        let block = self.builder.function.add_block();
        self.builder.within(block, |builder| {
            let (void, levels) = (builder.context().void(), builder.int(builder.context().int(32), 1));
            builder.call_runtime(Symbol::PopHandler, void, &[task, levels]);
            builder.call_runtime(Symbol::Rethrow, void, &[]);
            builder.inst(Op::Unreachable, &[], &[]);
        });
        block
    }

    /// Where to go when a guarded call has thrown: to `handler` by way of a block that clears the flag, or else to an
    /// early return.
    fn destination(&mut self, handler: Option<Block>) -> Block {
        let builder = &mut self.builder;
        let mut new_block = |build: &dyn Fn(&mut Builder)| {
            let block = builder.function.add_block();
            builder.within(block, build);
            block
        };
        match handler {
            Some(handler) => *self.landings.entry(handler).or_insert_with(|| {
                new_block(&|builder| {
                    builder.marker(Marker::Caught, builder.context().void(), &[]);
                    builder.jump(handler);
                })
            }),
            None => *self.early_return.get_or_insert_with(|| {
                new_block(&|builder| {
                    let results: Vec<Value> =
                        builder.result_types.clone().into_iter().map(|ty| builder.zero(ty)).collect();
                    builder.ret(&results);
                })
            }),
        }
    }

    fn guard(
        &mut self,
        inst: Inst,
        call: &Call,
        handler: Option<Block>,
        copy_of: &mut dyn FnMut(FunctionId) -> FunctionId,
    ) {
        let data = self.builder[inst].clone();
        let mut guarded = Call { guarded: true, ..call.clone() };
        if let Callee::External(callee) = call.callee {
            for (position, name) in Call::PROMISES {
                callee.remove_attribute(position, name);
            }
        }
        match (call.callee, &call.meaning) {
            (Callee::Defined(callee), _) => guarded.callee = Callee::Defined(copy_of(callee)),
            (Callee::External(callee), Meaning::Math(_)) => {
                guarded.callee = Callee::External(self.domain_check(callee))
            }
            _ if Symbol::Throw.is(&callee_name(call)) => {
                let exception = self.builder.base_pointer(data.args[0]);
                if self.builder.is_object(exception) {
                    self.builder.marker(Marker::Throws, self.builder.context().void(), &[exception]);
                }
            }
            _ => {}
        }
        let is_math = matches!(call.meaning, Meaning::Math(_));
        let op = Op::Call(Rc::new(guarded));
        if is_math {
            self.builder.inst(op, &data.args, &[self.builder.ty(data.result())]);
        } else {
            self.builder.function[inst].op = op;
            self.builder.place(inst);
        }
        let threw = self.builder.marker(Marker::Threw, self.builder.context().int(1), &[])[0];
        let (mut destination, next) = (self.destination(handler), self.builder.function.add_block());
        if let Some(&argument) = data.args.iter().find(|&&arg| is_math && self.builder.ty(arg).is_float()) {
            destination = self.offer_argument(argument, destination);
        }
        self.builder.branch(threw, destination, next);
        self.builder.block = next;
        if is_math {
            self.builder.place(inst);
        }
    }

    /// A block on the way to `destination` that tells the run time which float a `DomainError` holds.
    fn offer_argument(&mut self, argument: Value, destination: Block) -> Block {
        let boxing = match self.builder.size_of(self.builder.ty(argument)) {
            4 => Symbol::BoxFloat32,
            8 => Symbol::BoxFloat64,
            _ => return destination,
        };
        let block = self.builder.function.add_block();
        self.builder.within(block, |builder| {
            let boxed = builder.call_runtime(boxing, builder.object_type(), &[argument])[0];
            builder.marker(Marker::Throws, builder.context().void(), &[boxed]);
            builder.jump(destination);
        });
        block
    }

    /// An inactive declaration of the same math function. A guarded call of it comes first and reports a `DomainError`,
    /// so that the real call can stay pure.
    fn domain_check(&self, math: llvm::Function) -> llvm::Function {
        let check = self.builder.module.declare(&format!("{}_check", math.name()), math.signature());
        check.set_calling_convention(math.calling_convention());
        for flag in [crate::facts::INACTIVE, crate::facts::FLOAT_FREE] {
            check.add_flag(Position::Function, flag);
        }
        if let Some(native) = math.attribute(Position::Function, crate::facts::NATIVE) {
            check.add_attribute(Position::Function, native);
        }
        check
    }
}

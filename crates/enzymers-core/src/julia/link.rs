//! The last step on the core's IR: replaces what only the core understands.
//!
//! Calls without a derivative go to Julia's own code, constants come from the object table, and the
//! table and the tape become parameters of the functions that use them.

use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::{Runtime, guard::add_handlers, runtime::table_entry, tape};
use crate::{
    facts::{self, abi::space},
    ir::{
        Access, AliasClass, Builder, COPY_HELPER, Call, Callee, Flags, Function, FunctionId, Inst, Marker, Meaning, Op,
        Value, Values,
    },
    llvm::{FloatPredicate, Opcode::*, Position},
};

/// LLVM's encoding of `memory(inaccessiblemem: readwrite)`: the call may collect, but leaves the
/// program's memory alone.
const ONLY_INACCESSIBLE_MEMORY: u64 = 0b1100;

/// Returns the functions that `entries` need, and whether any uses the tape. If `takes_context`,
/// the first entry already has the table and the tape as its first parameters.
pub fn link(runtime: &mut Runtime, entries: &[FunctionId], takes_context: bool) -> (Vec<FunctionId>, bool) {
    let (mut functions, mut seen) = (entries.to_vec(), FxHashSet::from_iter(entries.iter().copied()));
    let mut next = 0;
    while let Some(&id) = functions.get(next) {
        let mut function = runtime.program[id].clone();
        expand(runtime, &mut function);
        add_handlers(runtime, &mut function);
        functions.extend(
            function
                .all_insts()
                .filter_map(|inst| function[inst].op.defined_callee())
                .filter(|&callee| seen.insert(callee)),
        );
        runtime.program[id] = function;
        next += 1;
    }
    pass_down(runtime, &functions, takes_context.then_some(0), |op| matches!(op, Op::ObjectTable));
    let uses_tape = pass_down(runtime, &functions, takes_context.then_some(1), |op| matches!(op, Op::Tape));
    (functions, uses_tape)
}

fn one(value: Value) -> Option<Values> {
    Some([value].into_iter().collect())
}

fn expand(runtime: &mut Runtime, function: &mut Function) {
    let mut early_addresses = Vec::new();
    function.rewrite(runtime.module, function.blocks.keys(), |builder, inst| {
        let data = builder[inst].clone();
        let args = &data.args;
        match (&data.op, data.op.meaning()) {
            (&Op::Scale { divide, strong }, _) => {
                let flags = Flags::fast(Flags::CONTRACT | Flags::NO_SIGNED_ZEROS);
                let scaled = builder.flagged(if divide { LLVMFDiv } else { LLVMFMul }, flags, args[0], args[1]);
                if !strong {
                    return one(scaled);
                }
                let (is_zero, zero) = (builder.is_zero(args[0]), builder.zero(builder.ty(scaled)));
                one(builder.select(is_zero, zero, scaled))
            }
            (Op::CheckNan, _) => {
                check_nan(runtime, builder, args[0], args[1]);
                one(args[0])
            }
            (Op::KeepAlive | Op::ReverseBoxed, _)
            | (_, Some(Meaning::Marker(Marker::Untyped | Marker::Throws | Marker::ObjectAddress))) => {
                Some(Values::new())
            }
            (_, Some(Meaning::Marker(Marker::Threw))) => one(tape::threw(builder)),
            (_, Some(Meaning::Marker(Marker::Caught))) => {
                tape::stop_unwinding(builder);
                Some(Values::new())
            }
            (_, Some(Meaning::Marker(Marker::Bits | Marker::Payload))) => {
                one(builder.cast(LLVMBitCast, args[0], builder.ty(data.result())))
            }
            (_, Some(Meaning::Marker(Marker::HasDerivative))) => one(builder.zero(builder.ty(data.result()))),
            (_, Some(Meaning::Marker(_))) => one(args[0]),
            (_, Some(Meaning::Object(object))) => one(table_entry(builder, object.index)),
            (Op::Call(call), _) => native_call(runtime, builder, inst, call, &mut early_addresses),
            _ => None,
        }
    });

    let entry = &mut function.blocks[Function::ENTRY];
    let rest =
        std::mem::replace(entry, early_addresses.into_iter().flat_map(|early: EarlyAddress| early.insts).collect());
    entry.extend(rest);
}

/// The address of a mathematical function, which is found on entry so that no loop has to.
struct EarlyAddress {
    index: usize,
    address: Value,
    insts: Vec<Inst>,
}

fn native_call(
    runtime: &mut Runtime,
    builder: &mut Builder,
    inst: Inst,
    call: &Call,
    early: &mut Vec<EarlyAddress>,
) -> Option<Values> {
    let callee = match call.callee {
        Callee::Defined(id) => runtime.program[id].origin?,
        Callee::External(callee) => callee,
        Callee::Indirect => return None,
    };
    let mut args = builder[inst].args.clone();
    if callee.name().starts_with(COPY_HELPER) {
        builder.move_bytes(args[0], args[1], args[2]);
        return Some(Values::new());
    }
    let index: usize = callee.attribute_text(Position::Function, facts::NATIVE)?.parse().ok()?;
    let template = call.template?;
    if let Meaning::Math(_) = call.meaning {
        template
            .add_attribute(Position::Function, builder.context().enum_attribute("memory", ONLY_INACCESSIBLE_MEMORY));
        if !early.iter().any(|known| known.index == index) {
            let scratch = builder.function.add_block();
            let address = builder.within(scratch, |builder| native_address(runtime, builder, index));
            let insts = std::mem::take(&mut builder.function.blocks[scratch]);
            insts.iter().for_each(|&inst| builder.function[inst].block = Function::ENTRY);
            early.push(EarlyAddress { index, address, insts });
        }
        args.extend(early.iter().find(|known| known.index == index).map(|known| known.address));
    } else {
        args.push(native_address(runtime, builder, index));
    }
    let data = &mut builder.function[inst];
    (data.op, data.args) = (Op::Call(Rc::new(Call { callee: Callee::Indirect, ..call.clone() })), args);
    None
}

fn native_address(runtime: &mut Runtime, builder: &mut Builder, index: usize) -> Value {
    let callee = table_entry(builder, index);
    runtime.inline(builder, "native_address", &[callee], |runtime, builder, params| {
        let (raw, access) = (builder.context().pointer(space::RAW), Access::new(AliasClass::Runtime, 8));
        let known = builder.load(raw, params[0], access);
        let is_missing = builder.is_zero(known);
        builder.when(is_missing, |builder| _ = runtime.call(builder, "resolve_native", params));
        let address = builder.load(raw, params[0], access);
        builder.ret(&[address]);
    })[0]
}

fn check_nan(runtime: &mut Runtime, builder: &mut Builder, tangent: Value, error: Value) {
    let mut is_nan = builder.compare_floats(FloatPredicate::LLVMRealUNO, tangent, tangent);
    if builder.ty(is_nan).vector_length().is_some() {
        is_nan = builder.intrinsic("llvm.vector.reduce.or", &[builder.ty(is_nan)], &[is_nan])[0];
    }
    runtime.throw_if(builder, is_nan, error);
}

/// Gives each function that uses an ambient value, or calls one that does, a parameter for it. The
/// first function may have it at `position` already. Returns whether that function needs it.
fn pass_down(
    runtime: &mut Runtime,
    functions: &[FunctionId],
    position: Option<usize>,
    is_use: impl Fn(&Op) -> bool,
) -> bool {
    let mut needed: SecondaryMap<FunctionId, bool> = SecondaryMap::new();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &id in functions.iter().rev() {
            let function = &runtime.program[id];
            let needs = |op: &Op| is_use(op) || op.defined_callee().is_some_and(|callee| needed[callee]);
            if !needed[id] && function.all_insts().any(|inst| needs(&function[inst].op)) {
                (needed[id], changed) = (true, true);
            }
        }
    }
    let object = runtime.module.context().pointer(space::OBJECT);
    for &id in functions.iter().filter(|&&id| needed[id]) {
        let function = &mut runtime.program[id];
        let existing = position.filter(|_| id == functions[0]).map(|position| function.params[position]);
        let param = existing.unwrap_or_else(|| function.add_param(object));
        function.rewrite(runtime.module, function.blocks.keys(), |builder, inst| {
            let data = &mut builder.function[inst];
            if let Some(call) =
                data.op.as_call().filter(|_| data.op.defined_callee().is_some_and(|callee| needed[callee]))
            {
                data.args.insert(data.args.len() - call.roots, param);
            }
            is_use(&data.op).then(|| [param].into_iter().collect())
        });
    }
    needed[functions[0]]
}

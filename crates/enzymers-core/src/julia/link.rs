//! Replaces what only Julia's host understands.
//!
//! Calls without a derivative go to Julia's own code, constants come from the object table, and the
//! table and the tape become parameters of the functions that use them.

use std::rc::Rc;

use cranelift_entity::SecondaryMap;

use super::{JuliaHost, host::table_entry, tape};
use crate::{
    derive::{CallLeaf, Host, RuleSweep, TypedCall, Workspace, call_helper},
    facts::{
        self,
        abi::{Symbol, space},
    },
    ir::{
        Access, AliasClass, Builder, Call, Callee, Cfg, Function, FunctionId, Inst, Marker, Meaning, Op, Value, Values,
    },
    llvm::{FloatPredicate, Opcode::LLVMTrunc, Position},
};

/// LLVM's encoding of `memory(inaccessiblemem: readwrite)`: the call may collect, but leaves the
/// program's memory alone.
const ONLY_INACCESSIBLE_MEMORY: u64 = 0b1100;

/// Makes the table and the tape parameters of the linked `functions`, and returns whether the first uses the tape.
/// If `takes_context`, that one already has both as its first parameters.
pub fn pass_context(workspace: &mut Workspace, functions: &[FunctionId], takes_context: bool) -> bool {
    pass_down(workspace, functions, takes_context.then_some(0), |op| matches!(op, Op::ObjectTable));
    pass_down(workspace, functions, takes_context.then_some(1), |op| matches!(op, Op::Tape))
}

fn one(value: Value) -> Option<Values> {
    Some([value].into_iter().collect())
}

pub fn expand(host: &mut JuliaHost, function: &mut Function) {
    let (mut early_addresses, cfg) = (Vec::new(), Cfg::new(function));
    function.rewrite(host.module, function.blocks.keys(), |builder, inst| {
        let data = builder[inst].clone();
        let args = &data.args;
        match (&data.op, data.op.meaning()) {
            (Op::CheckNan, _) => {
                check_nan(host, builder, args[0], args[1]);
                one(args[0])
            }
            (Op::TapeAddress, _) => one(tape::address_of(builder, args[0])),
            (_, Some(Meaning::Marker(Marker::Threw))) => one(tape::threw(builder)),
            (_, Some(Meaning::Marker(Marker::MatchCount))) => one(tape::match_count(builder)),
            (_, Some(Meaning::Marker(Marker::Caught))) => {
                tape::stop_unwinding(builder);
                Some(Values::new())
            }
            (_, Some(Meaning::Marker(Marker::ExceptionDepth))) => {
                let task = host.task.emit_task(builder);
                Some(builder.call_runtime(Symbol::ExceptionDepth, builder.word_type(), &[task]))
            }
            (_, Some(Meaning::Marker(Marker::Dropped))) => {
                let task = host.task.emit_task(builder);
                tape::stop_unwinding(builder);
                Some(builder.call_runtime(Symbol::RestoreExceptionStack, builder.context().void(), &[task, args[0]]))
            }
            (_, Some(Meaning::Marker(Marker::Agree))) => {
                let answer = host.call(builder, "sides_agree", args);
                let (address, access) = (builder.field(answer, 0), Access::new(AliasClass::Immutable, 1));
                let byte = builder.load(builder.context().int(8), address, access);
                one(builder.cast(LLVMTrunc, byte, builder.context().int(1)))
            }
            (_, Some(Meaning::Object(object))) => one(table_entry(builder, object.index)),
            (_, Some(Meaning::TypedRule(rule))) => {
                let call = TypedCall::new(builder, &data, rule, Vec::new());
                let given: Vec<_> = CallLeaf::primals(0..args.len()).zip(args.iter().copied()).collect();
                let wanted: Vec<_> = CallLeaf::primals(args.len()..call.leaves.len()).collect();
                Some(host.typed_call(builder, &call, RuleSweep::Plain, &given, &[], &wanted))
            }
            (Op::Call(call), _) => {
                native_call(host, builder, inst, call, !cfg.can_return(data.block), &mut early_addresses)
            }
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
    host: &mut JuliaHost,
    builder: &mut Builder,
    inst: Inst,
    call: &Call,
    is_cold: bool,
    early: &mut Vec<EarlyAddress>,
) -> Option<Values> {
    let callee = match call.callee {
        Callee::Defined(id) => host.program[id].origin.filter(|_| !host.keeps_body.contains(&id))?,
        Callee::External(callee) => callee,
        Callee::Indirect => return None,
    };
    let mut args = builder[inst].args.clone();
    let index: usize = callee.attribute_text(Position::Function, facts::NATIVE)?.parse().ok()?;
    let template = call.template?;
    if let Meaning::Math(_) = call.meaning {
        template
            .add_attribute(Position::Function, builder.context().enum_attribute("memory", ONLY_INACCESSIBLE_MEMORY));
        if !early.iter().any(|known| known.index == index) {
            let scratch = builder.function.add_block();
            let address = builder.within(scratch, |builder| native_address(host, builder, index, false));
            let insts = std::mem::take(&mut builder.function.blocks[scratch]);
            for &inst in &insts {
                builder.function[inst].block = Function::ENTRY;
            }
            early.push(EarlyAddress { index, address, insts });
        }
        args.extend(early.iter().find(|known| known.index == index).map(|known| known.address));
    } else {
        args.push(native_address(host, builder, index, is_cold));
    }
    let data = &mut builder.function[inst];
    (data.op, data.args) = (Op::Call(Rc::new(Call { callee: Callee::Indirect, ..call.clone() })), args);
    None
}

/// Every bounds check has a cold call, which throws. Finding its address in line would add two blocks to each.
fn native_address(host: &mut JuliaHost, builder: &mut Builder, index: usize, is_cold: bool) -> Value {
    let callee = table_entry(builder, index);
    let helper = if is_cold { Function::new("cold_native_address") } else { Function::inlined("native_address") };
    call_helper(host, builder, helper, &[callee], |host, builder, params| {
        let (raw, access) = (builder.context().pointer(space::RAW), Access::new(AliasClass::Runtime, 8));
        let known = builder.load(raw, params[0], access);
        let is_missing = builder.is_zero(known);
        builder.when(is_missing, |builder| _ = host.call(builder, "resolve_native", params));
        let address = builder.load(raw, params[0], access);
        builder.ret(&[address]);
    })[0]
}

fn check_nan(host: &mut dyn Host, builder: &mut Builder, tangent: Value, error: Value) {
    let mut is_nan = builder.compare_floats(FloatPredicate::LLVMRealUNO, tangent, tangent);
    if builder.ty(is_nan).vector_length().is_some() {
        is_nan = builder.intrinsic("llvm.vector.reduce.or", &[builder.ty(is_nan)], &[is_nan])[0];
    }
    host.throw_if(builder, is_nan, error);
}

/// Gives each function that uses an ambient value, or calls one that does, a parameter for it. The
/// first function may have it at `position` already. Returns whether that function needs it.
fn pass_down(
    workspace: &mut Workspace,
    functions: &[FunctionId],
    position: Option<usize>,
    is_use: impl Fn(&Op) -> bool,
) -> bool {
    let mut needed: SecondaryMap<FunctionId, bool> = SecondaryMap::new();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &id in functions.iter().rev() {
            let function = &workspace.program[id];
            let needs = |op: &Op| is_use(op) || op.defined_callee().is_some_and(|callee| needed[callee]);
            if !needed[id] && function.all_insts().any(|inst| needs(&function[inst].op)) {
                (needed[id], changed) = (true, true);
            }
        }
    }
    let object = workspace.module.context().pointer(space::OBJECT);
    for &id in functions.iter().filter(|&&id| needed[id]) {
        let function = &mut workspace.program[id];
        let existing = position.filter(|_| id == functions[0]).map(|position| function.params[position]);
        let param = existing.unwrap_or_else(|| function.add_param(object));
        function.rewrite(workspace.module, function.blocks.keys(), |builder, inst| {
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

//! Lets the package see the effects of all the code that the copies of loops run.
//!
//! The front end wraps each call with effects, so that a replay leaves it out. Two kinds of call bypass that, since they
//! run the code that Julia has compiled: a call of a function that needs no derivative, and run-time dispatch in a
//! derivative that is not open-world. In the second module, and only there, the first kind keeps the function's body if
//! that may have effects, and the second goes through the package:
//!
//! ```text
//! call apply_generic, f, x     =>     call apply_generic, unseen, f, x
//! ```

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{BoxedCall, has_outside_effects},
    facts::abi::{self, Symbol},
    ir::{Builder, Callee, Cfg, Function, FunctionId, Inst, InstData, Meaning, Op, Value, Values, reverse_postorder},
    julia::{JuliaHost, Request},
};

/// Rewrites the copies, and gives them copies of the callees that must be rewritten too.
pub fn expose_effects(host: &mut JuliaHost, entry: FunctionId) {
    let callees = |id: FunctionId| -> Vec<FunctionId> {
        let function = &host.program[id];
        function.all_insts().filter_map(|inst| function[inst].op.defined_callee()).collect()
    };
    let (order, mut callers) = (reverse_postorder(entry, callees), FxHashMap::<_, Vec<_>>::default());
    for &caller in &order {
        for callee in callees(caller) {
            callers.entry(callee).or_default().push(caller);
        }
    }
    let mut pending: Vec<FunctionId> =
        order.iter().copied().filter(|&id| hides_effects(host, &host.program[id])).collect();
    let mut affected = FxHashSet::default();
    while let Some(id) = pending.pop() {
        if affected.insert(id) {
            pending.extend(callers.remove(&id).unwrap_or_default());
        }
    }

    let mut copies = FxHashMap::default();
    for &id in order.iter().filter(|id| affected.contains(id)) {
        let is_copy = id == entry || host.resumable.contains(&id);
        copies.insert(id, if is_copy { id } else { host.program.push(Function::default()) });
    }
    for id in order.into_iter().filter(|id| affected.contains(id)) {
        let mut function = host.program[id].clone();
        function.rewrite(host.module, function.blocks.keys(), |builder, inst| redirect(host, builder, inst, &copies));
        host.program[copies[&id]] = function;
        host.keeps_body.insert(copies[&id]);
    }
}

/// Whether the package would miss an effect of this function's own instructions.
fn hides_effects(host: &JuliaHost, function: &Function) -> bool {
    let is_wrapped = |data: &InstData| match data.op.meaning() {
        Some(Meaning::Boxed) => matches!(BoxedCall::of(function, data), BoxedCall::Observed | BoxedCall::Watched),
        _ => has_outside_effects(data),
    };
    // Only a function with an origin can be replaced by Julia's code.
    let is_hidden = |data| unseen_call(host, function, data).is_some() || function.origin.is_some() && is_wrapped(data);
    Cfg::new(function).returning_insts(function).any(|inst| is_hidden(&function[inst]))
}

/// For a call that Julia dispatches without the package: the builtin that does so, if any, and the operands.
fn unseen_call<'a>(host: &JuliaHost, function: &Function, data: &'a InstData) -> Option<(Option<String>, &'a [Value])> {
    let args = data.op.as_call().filter(|call| call.meaning == Meaning::Boxed)?.arguments(&data.args);
    match BoxedCall::of(function, data) {
        BoxedCall::Generic if host.called_request(function, data).is_none() => Some((None, &args[1..])),
        BoxedCall::Builtin(name) if abi::calls_its_argument(&name) => Some((Some(name), &args[2..])),
        _ => None,
    }
}

fn redirect(
    host: &mut JuliaHost,
    builder: &mut Builder,
    inst: Inst,
    copies: &FxHashMap<FunctionId, FunctionId>,
) -> Option<Values> {
    let data = builder[inst].clone();
    if let Some(&copy) = data.op.defined_callee().and_then(|callee| copies.get(&callee))
        && let Op::Call(call) = &mut builder.function[inst].op
    {
        Rc::make_mut(call).callee = Callee::Defined(copy);
    }
    let (builtin, operands) = unseen_call(host, builder, &data)?;
    let unseen = host.object(builder, Request::UnseenCall(builtin), Vec::new());
    let result = builder.call_boxed(Symbol::ApplyGeneric, unseen, operands);
    if data.op.as_call()?.guarded {
        builder.guard(result);
    }
    Some([result].into_iter().collect())
}

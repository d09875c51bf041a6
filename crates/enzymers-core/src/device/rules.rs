//! Calls with Julia rules. Each sweep of one becomes a call of a declaration, which the package defines afterwards as
//! ordinary device code. `julia/src/device/rules.jl` is the other half.
//!
//! The declaration takes a *frame*, with a word for each leaf: first for the values and then for each lane. After those
//! come the words that the first sweep saves for the reverse sweep, which the tape's plan treats as any other values.
//!
//! ```text
//! y, dy = f(x, a)      =>      frame = [x, a, y, dx, da, dy];  call enzymers_rule_1_First_011_001(frame)
//! ```
//!
//! The name has the call's number, the sweep, and the flags of the operands that are active and that are overwritten.

use rustc_hash::FxHashMap;

use super::DeviceHost;
use crate::{
    derive::{CallLeaf, RuleSweep, TypedCall, call_helper},
    facts::TypedRule,
    ir::{Access, AliasClass, Builder, Function, Meaning, Value, Values},
    llvm::{Module, Position},
};

/// On the declaration of a typed call: how many words its rule saves.
const SAVED_WORDS: &str = "enzymers_saved_words";

/// The words that each typed call saves, by its number.
pub fn saved_words(module: &Module) -> FxHashMap<usize, usize> {
    let entry = |function: crate::llvm::Function| {
        let words = function.attribute_text(Position::Function, SAVED_WORDS)?.parse().ok()?;
        Some((TypedRule::from_name(&function.name())?.number, words))
    };
    module.functions().into_iter().filter_map(entry).collect()
}

fn symbol(call: &TypedCall, sweep: RuleSweep) -> String {
    let digits = |flags: &[bool]| flags.iter().map(|&flag| if flag { '1' } else { '0' }).collect::<String>();
    let (active, overwritten) = (digits(&call.operands.active), digits(&call.operands.overwritten));
    format!("enzymers_rule_{}_{sweep:?}_{active}_{overwritten}", call.number)
}

/// Gives the `wanted` leaves, and after a first sweep what it has saved.
pub fn call(
    host: &mut DeviceHost,
    builder: &mut Builder,
    call: &TypedCall,
    sweep: RuleSweep,
    given: &[(CallLeaf, Value)],
    saved: &[Value],
    wanted: &[CallLeaf],
) -> Values {
    let (word, access) = (builder.word_type(), Access::new(AliasClass::Unknown, 8));
    let slot = |leaf: &CallLeaf| leaf.lane * call.leaves.len() + leaf.position;
    let start = (call.width + 1) * call.leaves.len();
    let words = start..start + host.saved_words.get(&call.number).copied().unwrap_or(0);
    let stored: Vec<usize> = given.iter().map(|entry| slot(&entry.0)).chain(words.clone().take(saved.len())).collect();
    let mut loaded: Vec<_> = wanted.iter().map(|leaf| (slot(leaf), call.leaves[leaf.position])).collect();
    loaded.extend(words.clone().filter(|_| sweep == RuleSweep::First).map(|index| (index, word)));

    let args: Values = given.iter().map(|entry| entry.1).chain(saved.iter().copied()).collect();
    // The call is a function of its own, so that reverse mode does not see the frame.
    let name = format!("typed_call_{}", host.program.len());
    call_helper(host, builder, Function::inlined(&name), &args, |_, builder, params| {
        let frame = builder.alloca(word.array(words.end as u64), false);
        for (&index, &value) in stored.iter().zip(params) {
            let address = builder.field(frame, 8 * index as u64);
            builder.store(value, address, access);
        }
        builder.call_symbol(&symbol(call, sweep), builder.context().void(), &[frame]);
        let load = |&(index, ty): &(usize, _)| {
            let address = builder.field(frame, 8 * index as u64);
            builder.load(ty, address, access)
        };
        let results: Values = loaded.iter().map(load).collect();
        builder.ret(&results);
    })
}

/// Replaces the calls that have stayed because no operand is active.
pub fn expand_plain_calls(host: &mut DeviceHost, function: &mut Function) {
    function.rewrite(host.module, function.blocks.keys(), |builder, inst| {
        let data = builder[inst].clone();
        let Some(Meaning::TypedRule(rule)) = data.op.meaning() else { return None };
        let typed = TypedCall::new(builder, &data, rule, Vec::new());
        let given: Vec<_> = CallLeaf::primals(0..data.args.len()).zip(data.args.iter().copied()).collect();
        let wanted: Vec<_> = CallLeaf::primals(data.args.len()..typed.leaves.len()).collect();
        Some(call(host, builder, &typed, RuleSweep::Plain, &given, &[], &wanted))
    });
}

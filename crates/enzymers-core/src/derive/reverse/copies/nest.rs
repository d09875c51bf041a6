//! Finds the loop nests that only read some arrays, and whose other effects are all known.
//!
//! A nest qualifies if it calls nothing with effects, and each of its stores goes to a stack slot, to a field, or to an
//! array that the [probe](super::probe) can name before the nest starts. The host can then test that no store changes
//! an array that has been copied. Of nests that contain each other, the one that covers most loads is taken, and the
//! outermost of those.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::{
    super::{Subject, affine::Addresses, control::Control, invariants::TapeScopes, lookup::Lookup},
    probe::Probe,
};
use crate::{
    analysis::Loop,
    ir::{AliasClass, Function, InstData, Meaning, Op, Value},
    normalize::open_loops,
};

/// A longer nest is not worth compiling twice. It is measured in instructions, with the linear ones.
const LONGEST_NEST: usize = 4000;
const LONGEST_ELEMENTWISE: usize = 250;

/// A `Memory` that a nest reads and does not write.
pub struct Array {
    pub memory: Value,
    /// The results of the loads that could not be repeated without a copy.
    pub loads: Vec<Value>,
}

pub struct Nest {
    /// The outermost loop.
    pub id: Loop,
    /// The loops whose trip counts are known before the nest starts, as are those of the loops around them.
    pub counted: Vec<Loop>,
    pub read: Vec<Array>,
    pub written: Vec<Value>,
    pub probe: Probe,
    /// It is a short loop over a grid, which is cloned even if it gains only where a copy is shared.
    pub may_only_share: bool,
}

/// The `Memory` and the raw pointer that an address is an offset from.
fn elements_of(function: &Function, address: Value) -> Option<[Value; 2]> {
    let base = function.definition(function.base_pointer(address))?;
    (base.op.meaning() == Some(&Meaning::Loaded)).then(|| [base.args[0], base.args[1]])
}

/// Whether a value may be LLVM's `undef`, on a path on which the program does not use it.
fn may_be_undefined(function: &Function, value: Value) -> bool {
    let (mut pending, mut seen) = (vec![value], EntitySet::new());
    while let Some(value) = pending.pop() {
        if function.as_constant(value).is_some_and(|constant| constant.is_undefined()) {
            return true;
        }
        let choice =
            function.definition(value).filter(|data| matches!(data.op, Op::Phi(_) | Op::Select(_) | Op::Freeze));
        if !seen.contains(value) {
            seen.insert(value);
            pending.extend(choice.into_iter().flat_map(|data| &data.args).filter(|&&arg| function.is_object(arg)));
        }
    }
    false
}

/// The `Memory` of a load of floats that the reverse sweep could not repeat.
fn overwritten_array(subject: &Subject, data: &InstData) -> Option<[Value; 2]> {
    let Op::Load(access) = data.op else { return None };
    let loaded = data.result();
    let is_plain = subject.function().ty(loaded).is_float() && !access.is_atomic() && !subject.is_tangent(loaded);
    let is_kept = access.class == AliasClass::Constant || subject.linearized.repeatable.contains(loaded);
    elements_of(subject.function(), data.args[0]).filter(|_| is_plain && !is_kept)
}

impl Nest {
    pub fn find_all(subject: &Subject, control: &Control) -> Vec<Self> {
        let (function, loops) = (subject.function(), &subject.loops);
        let mut load_counts: SecondaryMap<Loop, usize> = SecondaryMap::new();
        for data in subject.cfg.returning_insts(function).map(|inst| &function[inst]) {
            for id in overwritten_array(subject, data).into_iter().flat_map(|_| loops.around(data.block)) {
                load_counts[id] += 1;
            }
        }
        if load_counts.values().all(|&count| count < 2) {
            return Vec::new();
        }
        let (open, scopes) = (open_loops(function, &subject.cfg, loops), TapeScopes::find(subject));
        let mut inside: FxHashMap<Option<Loop>, Vec<Self>> = FxHashMap::default();
        let covered = |nests: &[Self]| nests.iter().flat_map(|nest| &nest.read).map(|it| it.loads.len()).sum::<usize>();
        for (id, data) in loops.all.iter().rev() {
            let is_eligible = load_counts[id] >= 2 && !open.contains(id);
            let own = Vec::from_iter(is_eligible.then(|| Self::find(subject, control, &scopes, id)).flatten());
            let inner = inside.remove(&Some(id)).unwrap_or_default();
            let best = if covered(&own) >= covered(&inner) { own } else { inner };
            inside.entry(data.parent).or_default().extend(best);
        }
        inside.remove(&None).unwrap_or_default()
    }

    fn find(subject: &Subject, control: &Control, scopes: &TapeScopes, id: Loop) -> Option<Self> {
        let (function, loops) = (subject.function(), &subject.loops);
        let insts = || loops.all[id].blocks.iter().flat_map(|&block| &function.blocks[block]).copied();
        (insts().count() <= LONGEST_NEST && !subject.has_calls(&loops.all[id].blocks)).then_some(())?;
        let (counted, read, written) = Default::default();
        let mut nest = Self { id, counted, read, written, probe: Probe::new(subject, id), may_only_share: false };
        for inst in insts().filter(|&inst| !subject.is_linear(inst)) {
            nest.add_effects(subject, &function[inst])?;
        }
        for (inner, data) in loops.all.iter().filter(|entry| loops.contains(id, entry.1.header)) {
            let iterations = control.iterations.get(&inner).filter(|iterations| iterations.counted);
            let is_known = iterations.is_some_and(|iterations| nest.probe.is_invariant(iterations.last));
            if is_known && (inner == id || data.parent.is_some_and(|parent| nest.counted.contains(&parent))) {
                nest.counted.push(inner);
            }
        }
        for data in insts().map(|inst| &function[inst]) {
            let own = loops.of_block[data.block].filter(|own| nest.counted.contains(own));
            // A load that is invariant in its loop is taped seldom, and its array may be large.
            let array = overwritten_array(subject, data).filter(|_| own.is_some() && scopes.of(data.result()) == own);
            if let Some([memory, raw]) = array.filter(|array| !nest.written.contains(&array[0]))
                && nest.names(subject, &[memory, raw]).is_some()
            {
                match nest.read.iter_mut().find(|array| array.memory == memory) {
                    Some(array) => array.loads.push(data.result()),
                    None => nest.read.push(Array { memory, loads: vec![data.result()] }),
                }
            }
        }
        let is_stencil = nest.read.iter().any(|array| array.loads.len() > 1);
        nest.may_only_share = nest.read.len() > 1 && nest.counted.len() > 1 && insts().count() <= LONGEST_ELEMENTWISE;
        (is_stencil || nest.may_only_share).then_some(nest)
    }

    /// Has the probe compute a `Memory`, and any more values, if they are the same throughout the nest.
    fn names(&mut self, subject: &Subject, values: &[Value]) -> Option<()> {
        let is_fixed = values.iter().all(|&value| self.probe.is_invariant(value));
        (is_fixed && !may_be_undefined(subject.function(), values[0])).then_some(())?;
        self.probe.add_values(subject, values)
    }

    /// Notes the array that an instruction writes. Gives `None` if it may write to an unknown one, or may order the nest
    /// after another thread that does.
    fn add_effects(&mut self, subject: &Subject, data: &InstData) -> Option<()> {
        let function = subject.function();
        let is_harmless = match &data.op {
            Op::Store(access) if !access.is_atomic() => {
                if let Some([memory, _]) = elements_of(function, data.args[1]) {
                    self.written.extend((!self.written.contains(&memory)).then_some(memory));
                    return self.names(subject, &[memory]);
                }
                let base = function.definition(function.base_pointer(data.args[1]));
                matches!(access.class, AliasClass::Stack | AliasClass::Mutable)
                    || base.is_some_and(|base| matches!(base.op, Op::Alloca { .. }))
            }
            Op::Call(call) if matches!(call.meaning, Meaning::Preserve | Meaning::EndPreserve) => true,
            Op::NotePole => true,
            op => {
                op.is_removable()
                    || op.is_terminator()
                    || op.defined_callee().is_some_and(|id| Some(id) == subject.throw_if)
            }
        };
        is_harmless.then_some(())
    }
}

impl Array {
    /// An estimate of how much larger the array is for each iteration that reads it.
    pub fn bytes_per_iteration(
        &self,
        subject: &Subject,
        control: &Control,
        lookup: &Lookup,
        size: impl Fn(Value) -> u64,
    ) -> u64 {
        let of_load = |&loaded: &Value| {
            let data = subject.function().definition(loaded)?;
            let addresses = Addresses { subject, control, id: subject.loops.of_block[data.block]?, ascending: false };
            Some(
                addresses.of(lookup, data.args[0]).map_or(0, |address| address.stride.unsigned_abs()).max(size(loaded)),
            )
        };
        self.loads.iter().filter_map(of_load).max().unwrap_or(0)
    }
}

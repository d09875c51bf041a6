//! Liveness for a hand-over: the values and the stack memory that cross the boundary of a loop.
//!
//! A frame outlives the call that made it, so it cannot hold an address on the stack or inside an object. Such a
//! *derived* pointer is computed again from its base. A base on the stack is a *slot*, whose contents are copied.

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::LoopData,
    derive::{Marks, Referent},
    facts::abi::space,
    ir::{Block, Builder, Cfg, Function, Inst, InstData, Meaning, Op, Value, Values, reverse_postorder},
    llvm::Type,
    normalize::up_to_outer_handlers,
};

/// A loop that would need a slot with more objects is not handed over, since each is copied by code of its own.
const MOST_LEAVES: usize = 256;

/// Stack memory that the loop uses: the result of an `alloca`, or a parameter that is passed by reference.
pub struct LiveSlot {
    pub pointer: Value,
    pub size: u64,
    /// The offset and the type of each part, if it is copied part by part. Otherwise it is copied as bytes.
    pub leaves: Option<Vec<(u64, Type)>>,
    /// Whether an iteration may read what was stored before it began.
    pub is_carried: bool,
    pub is_used_outside: bool,
    /// Whether only the loop uses it. It then starts empty, so it is unlikely to hold a part of the loop's state.
    pub is_temporary: bool,
    pub holds_shadows: bool,
}

pub struct Live {
    /// The blocks of the loop and those that it throws from, in reverse postorder.
    pub blocks: Vec<Block>,
    /// Where its exceptions reach a `try` block around it, whose handler never returns.
    pub landings: Vec<Block>,
    in_loop: EntitySet<Block>,
    pub after: Block,
    /// The values from before the loop that it uses, and objects that keep the memory of its raw pointers alive.
    pub inputs: Vec<Value>,
    /// Those of the inputs and the phis that are raw pointers through which the loop may reach floats.
    pub pointers: Vec<Value>,
    pub phis: Vec<Value>,
    pub slots: Vec<LiveSlot>,
    /// The values of the loop that later code needs.
    pub outputs: Vec<Value>,
    /// The operands of later instructions that are values of the loop, apart from those of the phis of `after`.
    pub later_uses: Vec<(Inst, usize)>,
}

/// The instruction of a pointer that is computed again on the other side of a frame.
fn derivation(function: &Function, value: Value) -> Option<&InstData> {
    let data = function.definition(value).filter(|data| data.op.is_pure() && function.ty(value).is_pointer())?;
    let is_ambient = matches!(data.op, Op::Cast(_) | Op::Tape | Op::ObjectTable);
    (data.results.len() == 1 && (is_ambient || !function.is_object(value))).then_some(data)
}

/// Computes `value` at the builder's position, from the `known` copies of the values that it is derived from. `source`
/// is the function that it belongs to, if that is not the builder's. A value that `is_usable` needs no copy.
pub fn rematerialise(
    builder: &mut Builder,
    source: Option<&Function>,
    known: &mut FxHashMap<Value, Value>,
    value: Value,
    is_usable: &dyn Fn(&Builder, Value) -> bool,
) -> Value {
    let function = source.unwrap_or(builder.function);
    if let Some(constant) = function.as_constant(value) {
        // What a replay is compared by must not be undefined.
        return builder.function.constant(if constant.is_undefined() { constant.ty().zero() } else { constant });
    }
    if let Some(copy) = known.get(&value).copied().or_else(|| is_usable(builder, value).then_some(value)) {
        return copy;
    }
    let (data, ty) = (derivation(function, value).expect("a base in the frame").clone(), function.ty(value));
    let args: Values = data.args.iter().map(|&arg| rematerialise(builder, source, known, arg, is_usable)).collect();
    let copy = builder.value(data.op, &args, ty);
    known.insert(value, copy);
    copy
}

/// The values that these are derived from. The search stops at a value that is not `wanted`.
fn bases(function: &Function, mut pending: Vec<Value>, wanted: impl Fn(Value) -> bool) -> Vec<Value> {
    let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
    while let Some(value) = pending.pop() {
        if function.as_constant(value).is_none() && wanted(value) && seen.insert(value) {
            match derivation(function, value) {
                Some(data) => pending.extend(&data.args),
                None => found.push(value),
            }
        }
    }
    found.sort();
    found
}

fn is_preserve(function: &Function, value: Value) -> bool {
    function.definition(value).is_some_and(|data| data.op.meaning() == Some(&Meaning::Preserve))
}

/// Whether a value means the same after the stack has changed and the collector has run.
fn fits_in_frame(function: &Function, value: Value) -> bool {
    match function.ty(value).scalar().address_space() {
        Some(space::OBJECT) => function.is_object(value),
        Some(other) => other == space::RAW,
        None => !is_preserve(function, value),
    }
}

impl Live {
    /// Gives `None` if the loop cannot run in a function of its own, or a value cannot be put into a frame. The stack slot `scratch` has no contents worth keeping.
    pub fn find(builder: &Builder, cfg: &Cfg, data: &LoopData, marks: &Marks, scratch: Value) -> Option<Self> {
        let function: &Function = builder;
        let after = function.successors(data.latch).into_iter().find(|&next| next != data.header)?;
        let within = |block| function.successors(block).into_iter().filter(|&next| next != after).collect();
        let (in_loop, inputs, pointers, phis, slots, outputs, later_uses) = Default::default();
        let (blocks, landings) = up_to_outer_handlers(function, &reverse_postorder(data.header, within))?;
        let mut live = Self { blocks, landings, in_loop, after, inputs, pointers, phis, slots, outputs, later_uses };
        live.in_loop.extend(data.blocks.iter().copied());
        live.phis = function.phis(data.header).into_iter().map(|phi| function[phi].result()).collect();
        live.find_outputs(function, cfg);

        let copied: FxHashSet<Block> = live.blocks.iter().copied().collect();
        let operands = live.insts(function).flat_map(|inst| live.operands(function, inst, &copied));
        let mut outside: Vec<Value> = operands.filter(|&value| !copied.contains(&function.block_of(value))).collect();
        outside.retain(|&value| !is_preserve(function, value));
        outside.extend(live.owners(function, cfg, data, marks));
        let uses = SlotUses::find(function, cfg, &live);
        for value in bases(function, outside, |_| true) {
            match (function.definition(value).map(|data| &data.op), marks.referents.get(&value)) {
                (Some(&Op::Alloca { ty, count, .. }), _) => {
                    let mut slot = uses.describe(builder, cfg, &live, (value, ty, count), marks)?;
                    slot.is_carried &= value != scratch;
                    live.slots.push(slot);
                }
                (_, Some(&Referent::Bytes { size, .. })) => {
                    live.slots.push(LiveSlot::borrowed(value, size, None, marks))
                }
                (_, Some(&Referent::Objects(count))) => {
                    let leaves = (0..count).map(|index| (8 * index, builder.object_type())).collect();
                    live.slots.push(LiveSlot::borrowed(value, 8 * count, Some(leaves), marks));
                }
                // An undescribed parameter may point to the stack.
                (None, None) if function.ty(value).is_pointer() && !function.is_object(value) => return None,
                _ => live.inputs.push(value),
            }
        }
        live.find_pointers(function, marks);
        let mut values = live.inputs.iter().chain(&live.phis).chain(&live.outputs);
        values.all(|&value| fits_in_frame(function, value)).then_some(live)
    }

    /// Whether a block belongs to the loop proper.
    pub fn contains(&self, block: Block) -> bool {
        self.in_loop.contains(block)
    }

    fn insts<'a>(&'a self, function: &'a Function) -> impl Iterator<Item = Inst> + 'a {
        self.blocks.iter().flat_map(|&block| &function.blocks[block]).copied()
    }

    /// Those of a phi count only for the edges from `copied` blocks.
    fn operands(&self, function: &Function, inst: Inst, copied: &FxHashSet<Block>) -> Values {
        match function[inst].op {
            Op::Phi(_) => {
                function[inst].incoming().filter(|edge| copied.contains(&edge.0)).map(|edge| edge.1).collect()
            }
            _ => function[inst].args.clone(),
        }
    }

    fn find_outputs(&mut self, function: &Function, cfg: &Cfg) {
        let mut used = Vec::new();
        for &inst in cfg.order.iter().flat_map(|&block| &function.blocks[block]) {
            let data = &function[inst];
            for (position, &value) in data.args.iter().enumerate() {
                if self.contains(function.block_of(value)) {
                    let from = if let Op::Phi(blocks) = &data.op { blocks[position] } else { data.block };
                    let is_later = cfg.dominates(self.after, from);
                    used.extend((is_later || data.block == self.after).then_some(value));
                    self.later_uses.extend(is_later.then_some((inst, position)));
                }
            }
        }
        self.outputs = bases(function, used, |value| self.contains(function.block_of(value)));
    }

    /// The objects that a `GC.@preserve` around the loop keeps alive, and the function's raw pointers to floats. The loop
    /// may reach their memory by an address that does not show where it comes from.
    fn owners(&self, function: &Function, cfg: &Cfg, data: &LoopData, marks: &Marks) -> Vec<Value> {
        let earlier = cfg.order.iter().filter(|&&block| cfg.dominates(block, data.preheader));
        let mut open: Vec<&InstData> = Vec::new();
        for data in earlier.flat_map(|&block| &function.blocks[block]).map(|&inst| &function[inst]) {
            match data.op.meaning() {
                Some(Meaning::Preserve) => open.push(data),
                Some(Meaning::EndPreserve) => open.retain(|begin| begin.result() != data.args[0]),
                _ => {}
            }
        }
        let preserved = open.into_iter().flat_map(|begin| &begin.args).filter(|&&arg| function.is_object(arg));
        preserved.chain(function.params.iter().filter(|&&param| points_to_floats(param, marks))).copied().collect()
    }

    fn find_pointers(&mut self, function: &Function, marks: &Marks) {
        let addresses = self.insts(function).map(|inst| &function[inst]).flat_map(|data| match data.op {
            Op::Load(_) if function.ty(data.result()).is_float() => &data.args[..],
            Op::Store(_) if function.ty(data.args[0]).is_float() => &data.args[1..],
            _ if matches!(data.op.meaning(), Some(Meaning::Defined | Meaning::Copy { .. })) => &data.args,
            _ => &[],
        });
        let accessed: FxHashSet<Value> =
            addresses.filter(|&&it| !function.is_object(it)).map(|&address| function.base_pointer(address)).collect();
        let is_wanted = |value: &Value| {
            function.address_space(*value) == Some(space::RAW)
                && (accessed.contains(value) || points_to_floats(*value, marks))
        };
        self.pointers = self.inputs.iter().chain(&self.phis).copied().filter(is_wanted).collect();
    }
}

fn points_to_floats(param: Value, marks: &Marks) -> bool {
    matches!(marks.referents.get(&param), Some(Referent::Elements { has_floats: true }))
}

impl LiveSlot {
    /// An argument that is passed by reference, which the function does not write to.
    fn borrowed(pointer: Value, size: u64, leaves: Option<Vec<(u64, Type)>>, marks: &Marks) -> Self {
        let holds_shadows = marks.to_adjoints.contains(pointer);
        Self { pointer, size, leaves, is_carried: true, is_used_outside: false, is_temporary: false, holds_shadows }
    }
}

/// For each `alloca`, the instructions that use an address in it other than to compute another, in reverse postorder.
struct SlotUses(FxHashMap<Value, Vec<Inst>>);

impl SlotUses {
    fn find(function: &Function, cfg: &Cfg, live: &Live) -> Self {
        let mut uses = Self(FxHashMap::default());
        let is_slot =
            |base: &Value| function.definition(*base).is_some_and(|data| matches!(data.op, Op::Alloca { .. }));
        let later = cfg.order.iter().filter(|block| !live.blocks.contains(block));
        for &inst in live.blocks.iter().chain(later).flat_map(|&block| &function.blocks[block]) {
            let data = &function[inst];
            if !matches!(data.op, Op::Offset { .. }) && !data.results.iter().any(|&it| function.base_pointer(it) != it)
            {
                for base in data.args.iter().map(|&arg| function.base_pointer(arg)).filter(is_slot) {
                    uses.0.entry(base).or_default().push(inst);
                }
            }
        }
        uses
    }

    fn describe(
        &self,
        builder: &Builder,
        cfg: &Cfg,
        live: &Live,
        (pointer, ty, count): (Value, Type, u64),
        marks: &Marks,
    ) -> Option<LiveSlot> {
        let layout = builder.module.data_layout();
        let uses: Vec<&InstData> = self.0.get(&pointer).into_iter().flatten().map(|&inst| &builder[inst]).collect();
        let stored = |data: &InstData| matches!(data.op, Op::Store(_)).then(|| data.args[0]);
        // Julia clears each slot for objects at the function's entry.
        let clears = |data: &InstData| {
            data.block == Function::ENTRY && stored(data).and_then(|it| builder.as_int(it)) == Some(0)
        };
        let uses: Vec<&InstData> = uses.into_iter().filter(|data| !clears(data)).collect();
        let is_used_outside = uses.iter().any(|data| !live.blocks.contains(&data.block));
        let is_read = uses.iter().any(|data| stored(data).is_none() && live.contains(data.block));
        let is_overwritten = uses.first().is_some_and(|first| {
            stored(first).is_some_and(|value| builder.ty(value) == ty && count == 1)
                && uses.iter().all(|data| cfg.dominates(first.block, data.block))
        });
        let is_carried = is_used_outside || is_read && !is_overwritten;
        let holds_shadows = marks.to_adjoints.contains(pointer)
            || uses.iter().filter_map(|data| stored(data)).any(|value| marks.to_adjoints.contains(value));
        let is_scalar = !ty.is_aggregate() && count == 1;
        let leaves = (is_carried && (is_scalar || has_objects(ty))).then(|| {
            let element =
                |index| layout.leaves(ty).into_iter().map(move |(at, leaf)| (index * layout.size(ty) + at, leaf));
            (0..count).flat_map(element).collect::<Vec<_>>()
        });
        let fits = |leaf: &(u64, Type)| leaf.1.address_space().is_none_or(|it| it == space::RAW || it == space::OBJECT);
        leaves.as_ref().is_none_or(|leaves| leaves.len() <= MOST_LEAVES && leaves.iter().all(fits)).then_some(())?;
        let (size, is_temporary) = (layout.size(ty) * count, !is_used_outside);
        Some(LiveSlot { pointer, size, leaves, is_carried, is_used_outside, is_temporary, holds_shadows })
    }
}

fn has_objects(ty: Type) -> bool {
    match ty.is_aggregate() {
        true => ty.members().into_iter().any(has_objects),
        false => ty.address_space().is_some_and(space::is_seen_by_collector),
    }
}

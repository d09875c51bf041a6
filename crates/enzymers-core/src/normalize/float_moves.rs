//! Bit-provenance tracking: finds floats that travel inside integers, and moves them as floats instead.
//!
//! An integer has no derivative, so a float that passed through one would lose its own. Wherever bits become a float,
//! they are traced backwards through casts, constant shifts and masks, phis, selects and vector operations. If they
//! were a whole float before, the same choices are made on that float directly:
//!
//! ```text
//! a = bitcast x
//! b = bitcast y
//! c = select flag, a, b        =>      z = select flag, x, y
//! z = bitcast c
//! ```
//!
//! An integer that is packed beside a float and taken out again is traced in the same way, so that it is no longer
//! [tainted](FloatBits) by that float.
//!
//! Tracing stays within one function and does not go through memory. Bits that have been changed are left alone, and
//! linearisation decides about them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::typed_access::reinterpret;
use crate::{
    analysis::{FloatBits, is_bit_cast, is_funnel_shift},
    ir::{Block, Builder, Cfg, Function, Inst, InstData, Marker, Meaning, Op, Value},
    llvm::{Module, Opcode::*, Type},
};

/// The bits of `value` from `start` on, seen as a scalar of type `ty`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Window {
    value: Value,
    start: u64,
    ty: Type,
}

fn keeps_bits(data: &InstData) -> bool {
    is_bit_cast(data) || data.op.meaning() == Some(&Meaning::Marker(Marker::Payload))
}

fn width(builder: &Builder, ty: Type) -> u64 {
    let scalar = ty.scalar().int_width().map_or_else(|| 8 * builder.size_of(ty.scalar()), u64::from);
    scalar * u64::from(ty.vector_length().unwrap_or(1))
}

/// A disjoint `or` is lifted as an addition.
fn is_or(data: &InstData) -> bool {
    match data.op {
        Op::Binary(LLVMOr, _) => true,
        Op::Binary(LLVMAdd, _) => data.origin.is_some_and(|origin| origin.opcode() == LLVMOr),
        _ => false,
    }
}

/// An integer constant of up to 128 bits. LLVM's C API gives the wider ones only as text.
fn number(function: &Function, value: Value) -> Option<i128> {
    let constant = function.as_constant(value).filter(|constant| constant.ty().int_width().is_some())?;
    constant.as_int().map(i128::from).or_else(|| constant.to_string().split_once(' ')?.1.parse().ok())
}

/// Whether a value is a constant whose bits from `start` to `end` are all `set`, or all clear.
fn has_bits(function: &Function, value: Value, start: u64, end: u64, set: bool) -> bool {
    number(function, value).is_some_and(|bits| (start..end).all(|bit| (bits >> bit.min(127) & 1 == 1) == set))
}

/// The constant second operand of a shift, or index of a lane.
fn amount(function: &Function, data: &InstData) -> Option<u64> {
    number(function, *data.args.last()?).and_then(|amount| u32::try_from(amount).ok()).map(u64::from)
}

/// Whether the bits of a scalar integer from `start` to `end` are known to be zero.
fn is_zero(builder: &Builder, value: Value, start: u64, end: u64, depth: u32) -> bool {
    let end = end.min(width(builder, builder.ty(value)));
    if start >= end || has_bits(builder, value, start, end, false) {
        return true;
    }
    let Some(data) = builder.definition(value).filter(|_| depth > 0) else { return false };
    let operand = |index: usize, start, end| is_zero(builder, data.args[index], start, end, depth - 1);
    match (&data.op, amount(builder, data)) {
        (Op::Cast(LLVMZExt | LLVMTrunc), _) => operand(0, start, end),
        (Op::Binary(LLVMShl, _), Some(by)) => operand(0, start.saturating_sub(by), end.saturating_sub(by)),
        (Op::Binary(LLVMLShr, _), Some(by)) => operand(0, start + by, end + by),
        (Op::Binary(LLVMAnd, _), _) => has_bits(builder, data.args[1], start, end, false) || operand(0, start, end),
        _ => is_or(data) && operand(1, start, end) && operand(0, start, end),
    }
}

/// The most operations that are searched to show that bits are zero.
const DEEPEST: u32 = 64;

impl Window {
    fn of(self, value: Value) -> Self {
        Self { value, ..self }
    }

    /// Whether it is a float, or one element of a vector of floats.
    fn is_whole_float(self, builder: &Builder) -> bool {
        self.ty.is_float()
            && builder.ty(self.value).scalar() == self.ty
            && self.start.is_multiple_of(width(builder, self.ty))
    }

    /// The element that it lies in, and its start there.
    fn lane(self, builder: &Builder) -> Option<(u64, u64)> {
        let size = width(builder, builder.ty(self.value).scalar());
        (self.start % size + width(builder, self.ty) <= size).then_some((self.start / size, self.start % size))
    }

    /// Where the same bits were one instruction earlier.
    fn earlier(self, builder: &Builder) -> Option<Self> {
        let data = builder.definition(self.value).filter(|_| !self.is_whole_float(builder))?;
        let (args, start, end) = (&data.args, self.start, self.start + width(builder, self.ty));
        let at = |index: usize, start: u64| {
            let fits = start + width(builder, self.ty) <= width(builder, builder.ty(args[index]));
            fits.then_some(Self { value: args[index], start, ..self })
        };
        let size = width(builder, builder.ty(self.value).scalar());
        match &data.op {
            _ if keeps_bits(data) => at(0, start),
            Op::ExtractElement => at(0, amount(builder, data)? * size + start),
            Op::InsertElement => {
                let (lane, within) = self.lane(builder)?;
                if amount(builder, data)? == lane { at(1, within) } else { at(0, start) }
            }
            Op::Shuffle(mask) => {
                let (lane, within) = self.lane(builder)?;
                let (from, length) = (u64::try_from(mask[lane as usize]).ok()?, builder.ty(args[0]).vector_length()?);
                at((from / u64::from(length)) as usize, from % u64::from(length) * size + within)
            }
            _ if builder.ty(self.value).int_width().is_none() => None,
            Op::Cast(LLVMTrunc | LLVMZExt | LLVMSExt) => at(0, start),
            Op::Binary(LLVMShl, _) => at(0, start.checked_sub(amount(builder, data)?)?),
            Op::Binary(LLVMLShr | LLVMAShr, _) => at(0, start + amount(builder, data)?),
            Op::Binary(LLVMAnd, _) if has_bits(builder, args[1], start, end, true) => at(0, start),
            _ if is_funnel_shift(data) => {
                let by = amount(builder, data)? % size;
                if start >= by { at(0, start - by) } else { at(1, start + size - by) }
            }
            _ if is_or(data) && is_zero(builder, args[1], start, end, DEEPEST) => at(0, start),
            _ if is_or(data) && is_zero(builder, args[0], start, end, DEEPEST) => at(1, start),
            _ => None,
        }
    }

    fn earliest(self, builder: &Builder) -> Self {
        std::iter::successors(Some(self), |window| window.earlier(builder)).last().unwrap_or(self)
    }

    /// The phi, selection or freeze that passes it on, and the first of its operands that may hold it.
    fn choice(self, builder: &Builder) -> Option<(InstData, usize)> {
        let data = builder.definition(self.value).filter(|_| !self.is_whole_float(builder))?;
        match data.op {
            Op::Phi(_) | Op::Freeze => Some((data.clone(), 0)),
            Op::Select(_) if builder.ty(data.args[0]).vector_length().is_none() || self.lane(builder).is_some() => {
                Some((data.clone(), 1))
            }
            _ => None,
        }
    }

    /// All the places that its bits may come from.
    fn sources(self, builder: &Builder) -> Vec<Self> {
        let (mut pending, mut seen, mut sources) = (vec![self], FxHashSet::default(), Vec::new());
        while let Some(window) = pending.pop().map(|window| window.earliest(builder)) {
            match window.choice(builder) {
                _ if !seen.insert(window) => {}
                Some((data, first)) => pending.extend(data.args[first..].iter().map(|&arg| window.of(arg))),
                None => sources.push(window),
            }
        }
        sources
    }

    /// Emits the instructions that extract these bits from `value`.
    fn extract(self, builder: &mut Builder) -> Value {
        let (mut value, mut start) = (self.value, self.start);
        if let Some((lane, within)) = self.lane(builder).filter(|_| builder.ty(value).vector_length().is_some()) {
            (value, start) = (builder.extract_lane(value, lane as u32), within);
        }
        if builder.ty(value) == self.ty {
            return value;
        }
        let integer = |builder: &Builder, ty| builder.context().int(width(builder, ty) as u32);
        value = reinterpret(builder, value, integer(builder, builder.ty(value)));
        if start > 0 {
            value = builder.with_constant(LLVMLShr, value, start as i64);
        }
        value = builder.resize(LLVMZExt, value, integer(builder, self.ty));
        reinterpret(builder, value, self.ty)
    }
}

struct Mover {
    bits: FloatBits,
    built: FxHashMap<(Block, Window), Value>,
    /// New phis that have no edges yet.
    phis: Vec<(Value, Window)>,
}

impl Mover {
    fn build(&mut self, builder: &mut Builder, window: Window) -> Value {
        let window = window.earliest(builder);
        let Some((data, first)) = window.choice(builder) else { return window.extract(builder) };
        let block = if let Op::Phi(_) = data.op { data.block } else { builder.block };
        if let Some(&built) = self.built.get(&(block, window)) {
            return built;
        }
        let built = if let Op::Phi(_) = data.op {
            let phi = builder.within(block, |builder| builder.phi(window.ty, &[]));
            self.phis.push((phi, window));
            phi
        } else {
            let mut args = data.args.clone();
            for arg in &mut args[first..] {
                *arg = self.build(builder, window.of(*arg));
            }
            if let Some((lane, _)) = window.lane(builder).filter(|_| builder.ty(args[0]).vector_length().is_some()) {
                args[0] = builder.extract_lane(args[0], lane as u32);
            }
            if first == 1 {
                builder.select(args[0], args[1], args[2])
            } else {
                builder.value(Op::Freeze, &args, window.ty)
            }
        };
        self.built.insert((block, window), built);
        built
    }

    fn connect_phis(&mut self, builder: &mut Builder) {
        while let Some((phi, window)) = self.phis.pop() {
            let original = builder.definition(window.value).expect("a phi").clone();
            builder.origin = original.origin;
            for (from, value) in original.incoming() {
                let moved = builder.within(from, |builder| self.build(builder, window.of(value)));
                builder.function.add_incoming(phi, from, moved);
            }
        }
    }

    fn rewrite(&mut self, builder: &mut Builder, inst: Inst) -> Option<Value> {
        let data = &builder[inst];
        let result = *data.results.first()?;
        let ty = builder.ty(result);
        if is_bit_cast(data) && ty.is_float() {
            let (bits, size) = (data.args[0], width(builder, ty.scalar()));
            let lanes = 0..ty.vector_length().unwrap_or(1);
            let window = |lane: u32| Window { value: bits, start: u64::from(lane) * size, ty: ty.scalar() };
            let mut sources = lanes.clone().flat_map(|lane| window(lane).sources(builder));
            sources.find(|source| source.is_whole_float(builder))?;
            if ty.vector_length().is_none() {
                return Some(self.build(builder, window(0)));
            }
            let zeros = builder.zero(ty);
            return Some(lanes.fold(zeros, |vector, lane| {
                let element = self.build(builder, window(lane));
                builder.insert_lane(vector, element, lane)
            }));
        }
        let narrows = matches!(data.op, Op::Cast(LLVMTrunc) | Op::ExtractElement) && ty.int_width().is_some();
        let window = Window { value: result, start: 0, ty };
        let is_plain =
            |source: &Window| !builder.ty(source.value).is_float() && !self.bits.holds_significand(source.value);
        (narrows && self.bits.holds_significand(result) && window.sources(builder).iter().all(is_plain))
            .then(|| self.build(builder, window))
    }
}

pub fn move_floats_as_floats(function: &mut Function, module: &Module) {
    if !function.all_insts().any(|inst| keeps_bits(&function[inst])) {
        return;
    }
    let mut mover = Mover { bits: FloatBits::find(function), built: FxHashMap::default(), phis: Vec::new() };
    let mut changed = false;
    function.rewrite(module, Cfg::reverse_postorder(function), |builder, inst| {
        mover.rewrite(builder, inst).inspect(|_| changed = true).map(|value| [value].into_iter().collect())
    });
    mover.connect_phis(&mut Builder::new(function, module));
    if changed {
        // Remove the old moves. Linearisation could refuse them even though nothing uses them.
        function.remove_dead_code(|function, inst| match &function[inst].op {
            Op::Call(_) => keeps_bits(&function[inst]),
            op => op.is_removable(),
        });
    }
}

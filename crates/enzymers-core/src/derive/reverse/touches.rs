//! What the reversal of an innermost loop does to shadow memory.

use std::collections::BTreeMap;

use super::{
    affine::{Addresses, Affine, Extent},
    control::Step,
    lookup::Lookup,
};
use crate::{
    ir::{Access, Builder, Inst, Op},
    llvm::Type,
};

/// Comparing all pairs of more would be slow.
const MOST_TOUCHES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The reverse of a load. Additions may be made in any order.
    Adds,
    /// The reverse of an update.
    Reads,
    /// The reverse of a store.
    Clears,
}

#[derive(Clone)]
pub struct Touch {
    pub inst: Inst,
    pub effect: Effect,
    pub access: Access,
    pub ty: Type,
    /// Known if the address is affine.
    pub span: Option<Extent>,
    pub address_space: Option<u32>,
    /// It happens in every iteration.
    pub is_certain: bool,
}

impl Touch {
    /// Gives `None` if the loop's reversal has a loop or a call, or is very long.
    pub fn all(addresses: Addresses, lookup: &Lookup, builder: &Builder) -> Option<Vec<Self>> {
        let Addresses { subject, control, id, .. } = addresses;
        let (function, mut touches) = (subject.function(), Vec::new());
        for (block, step) in control.steps_in(&subject.loops, id) {
            (!matches!(step, Step::Enter(_))).then_some(())?;
            for &inst in function.blocks[*block].iter().filter(|&&inst| subject.is_reversed(inst)) {
                let data = &function[inst];
                let (effect, access, value, address) = match data.op {
                    Op::Load(access) => (Effect::Adds, access, data.result(), data.args[0]),
                    Op::AddTo(access) => (Effect::Reads, access, data.args[0], data.args[1]),
                    Op::Store(access) => (Effect::Clears, access, data.args[0], data.args[1]),
                    Op::Call(_) | Op::AtomicAdd(_) | Op::ReverseBoxed => return None,
                    _ => continue,
                };
                let ty = function.ty(value);
                let size = builder.size_of(ty) as i64;
                touches.push(Self {
                    inst,
                    effect,
                    access,
                    ty,
                    span: addresses.of(lookup, address).map(|start| Extent::of_access(start, size)),
                    address_space: function.address_space(address),
                    is_certain: subject.cfg.dominates(*block, subject.loops.all[id].latch),
                });
            }
        }
        (touches.len() <= MOST_TOUCHES).then_some(touches)
    }

    /// Whether the result may depend on which of the two comes first.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.access.may_overlap(other.access) && (self.effect != other.effect || self.effect == Effect::Clears)
    }

    /// Whether the two, which are in one row, touch the same byte in one iteration.
    pub fn meets_at_once(&self, other: &Self) -> bool {
        let spans = self.span.as_ref().zip(other.span.as_ref());
        spans.is_none_or(|(own, other)| own.joined(other).size < own.size + other.size)
    }

    /// Whether the two, which are in one row, touch the same byte in two different iterations.
    pub fn meets_later(&self, other: &Self) -> bool {
        self.span.as_ref().zip(other.span.as_ref()).is_none_or(|(own, other)| own.meets_in_other_iteration(other))
    }
}

/// Touches of one array whose addresses differ only by a constant. One that is not affine is a row to itself.
pub struct Row<'a> {
    pub members: Vec<&'a Touch>,
    pub span: Option<Extent>,
}

impl<'a> Row<'a> {
    pub fn group(touches: &'a [Touch]) -> Vec<Self> {
        let mut rows: Vec<Self> = Vec::new();
        let mut positions: BTreeMap<Affine, usize> = BTreeMap::new();
        for touch in touches {
            let position = touch.span.as_ref().map(|span| *positions.entry(span.start.row()).or_insert(rows.len()));
            match position.and_then(|position| rows.get_mut(position)).zip(touch.span.as_ref()) {
                Some((row, span)) => {
                    row.span = row.span.as_ref().map(|whole| whole.joined(span));
                    row.members.push(touch);
                }
                None => rows.push(Self { members: vec![touch], span: touch.span.clone() }),
            }
        }
        rows
    }

    pub fn any_pair(&self, other: &Self, holds: impl Fn(&Touch, &Touch) -> bool) -> bool {
        self.members.iter().any(|one| other.members.iter().any(|other| holds(one, other)))
    }

    /// The two spans, if they are known and their addresses can be compared.
    pub fn spans_with(&self, other: &Self) -> Option<(Extent, Extent)> {
        let is_comparable = self.members[0].address_space == other.members[0].address_space;
        self.span.clone().zip(other.span.clone()).filter(|_| is_comparable)
    }
}

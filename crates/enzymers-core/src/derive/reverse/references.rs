//! The memory references of a reversed innermost loop, as its dependence analysis sees them.
//!
//! Only shadow memory matters, since the reverse sweep writes nothing else that the loop reads. Each linear access
//! becomes a [`Reference`] with one of three effects:
//!
//! ```text
//! dx = load dp          adds to dp
//! add_to t, dp          reads dp
//! store dy, dp          reads dp and clears it
//! ```
//!
//! Two additions commute, and so do two reads. Any other two references conflict if they may overlap.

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

/// References are compared in pairs, so a loop with more than this many is not analysed.
const MOST_REFERENCES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The reverse of a load. Additions may be made in any order.
    Adds,
    /// The reverse of an update.
    Reads,
    /// The reverse of a store, which is to the function's own memory if it [undoes](super::undo) that.
    Clears,
}

#[derive(Clone)]
pub struct Reference {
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

impl Reference {
    /// Gives `None` if the loop's reversal has a loop or a call, or is very long.
    pub fn all(addresses: Addresses, lookup: &Lookup, builder: &Builder) -> Option<Vec<Self>> {
        let Addresses { subject, control, id, .. } = addresses;
        let (function, mut references) = (subject.function(), Vec::new());
        for (block, step) in control.steps_in(&subject.loops, id) {
            (!matches!(step, Step::Enter(_))).then_some(())?;
            for &inst in function.blocks[*block].iter().filter(|&&inst| subject.is_reversed(inst)) {
                let data = &function[inst];
                let (effect, access, value, address) = match data.op {
                    Op::Load(access) => (Effect::Adds, access, data.result(), data.args[0]),
                    Op::AddTo(access) => (Effect::Reads, access, data.args[0], data.args[1]),
                    Op::Store(access) | Op::Restore(access) => (Effect::Clears, access, data.args[0], data.args[1]),
                    Op::Call(_) | Op::AtomicAdd(_) | Op::ReverseBoxed => return None,
                    _ => continue,
                };
                let ty = function.ty(value);
                let size = builder.size_of(ty) as i64;
                references.push(Self {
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
        (references.len() <= MOST_REFERENCES).then_some(references)
    }

    /// Whether the result may depend on which of the two comes first.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.access.may_overlap(other.access) && (self.effect != other.effect || self.effect == Effect::Clears)
    }

    /// Whether two references of one group overlap within an iteration.
    pub fn meets_at_once(&self, other: &Self) -> bool {
        let spans = self.span.as_ref().zip(other.span.as_ref());
        spans.is_none_or(|(own, other)| own.joined(other).size < own.size + other.size)
    }

    /// Whether two references of one group overlap in different iterations.
    pub fn meets_later(&self, other: &Self) -> bool {
        self.span.as_ref().zip(other.span.as_ref()).is_none_or(|(own, other)| own.meets_in_other_iteration(other))
    }
}

/// References whose addresses differ only by a constant, so that their overlap is known at compile time. A reference
/// that is not affine is a group by itself.
pub struct ReferenceGroup<'a> {
    pub members: Vec<&'a Reference>,
    pub span: Option<Extent>,
}

impl<'a> ReferenceGroup<'a> {
    pub fn partition(references: &'a [Reference]) -> Vec<Self> {
        let mut groups: Vec<Self> = Vec::new();
        let mut positions: BTreeMap<Affine, usize> = BTreeMap::new();
        for reference in references {
            let position =
                reference.span.as_ref().map(|span| *positions.entry(span.start.group_key()).or_insert(groups.len()));
            match position.and_then(|position| groups.get_mut(position)).zip(reference.span.as_ref()) {
                Some((group, span)) => {
                    group.span = group.span.as_ref().map(|whole| whole.joined(span));
                    group.members.push(reference);
                }
                None => groups.push(Self { members: vec![reference], span: reference.span.clone() }),
            }
        }
        groups
    }

    pub fn any_pair(&self, other: &Self, holds: impl Fn(&Reference, &Reference) -> bool) -> bool {
        self.members.iter().any(|one| other.members.iter().any(|other| holds(one, other)))
    }

    /// The two spans, if they are known and their addresses can be compared.
    pub fn spans_with(&self, other: &Self) -> Option<(Extent, Extent)> {
        let is_comparable = self.members[0].address_space == other.members[0].address_space;
        self.span.clone().zip(other.span.clone()).filter(|_| is_comparable)
    }
}

//! Loop versioning: plans a version of an innermost loop's reversal that LLVM can vectorise, and the run-time tests
//! that guard it.
//!
//! Left to itself, LLVM tests a reversed loop's accesses for overlap over the whole enclosing loop, and gives up where
//! two additions overlap. So the dependences are analysed here, and removed where they can be:
//!
//! 1. [`references`](super::references) lists the loop's accesses to shadow memory, with their [affine](super::affine)
//!    addresses.
//! 2. If the iterations are [independent](super::independence), they may run in ascending order.
//! 3. [`gather`](super::gather) removes the overlap between additions at constant distances.
//! 4. [`privatize`](super::privatize) removes the overlap that shows only at run time.
//!
//! ```text
//! if n >= 6 && the ranges that must not overlap are apart
//!     the fast version, marked as parallel if no dependence is left
//! else
//!     the plain reversal
//! ```
//!
//! # The parallel mark
//!
//! The mark promises LLVM that no iteration depends on another. LLVM 18 then records no dependences at all, not even
//! those within an iteration, and its vectoriser moves strided loads up and strided stores down to form interleaved
//! groups:
//!
//! ```text
//! a = load p[2i]; store p[2i+1]; b = load p[2i+1]   =>   (a, b) = load p[2i..2i+1]; store p[2i+1]
//! ```
//!
//! So a loop gets the mark only if no strided access overlaps a write within an iteration either. Within a group that
//! is decided here, and between groups by the tests of [`Extent::are_apart`].

use super::{
    affine::{Addresses, Extent},
    gather::Gather,
    independence::{independence, walks_rows},
    lookup::Lookup,
    privatize::PrivateBuffers,
    record::Record,
    references::{Effect, Reference, ReferenceGroup},
};
use crate::ir::Builder;

const MOST_TESTS: usize = 48;

/// The plan for the fast version of one loop.
#[derive(Default)]
pub struct FastVersion {
    /// The iterations run in their original order, so that vectors need no shuffles.
    pub ascending: bool,
    /// No iteration touches what another writes, so LLVM may vectorise it without tests of its own.
    pub parallel: bool,
    pub gather: Gather,
    pub privatized: PrivateBuffers,
    /// The version is right only if the two spans of each pair are [apart](Extent::are_apart).
    pub apart: Vec<(Extent, Extent)>,
}

impl FastVersion {
    pub fn plan(
        mut addresses: Addresses,
        lookup: &Lookup,
        builder: &mut Builder,
        record: Option<&Record>,
    ) -> Option<Self> {
        addresses.subject.accumulator.is_plain().then_some(())?;
        let mut references = Reference::all(addresses, lookup, builder)?;
        let few = |apart: &Vec<(Extent, Extent)>| apart.len() <= MOST_TESTS;
        if independence(addresses, &ReferenceGroup::partition(&references), record).filter(few).is_none() {
            return Self::gathering(&references, builder).filter(|version| few(&version.apart));
        }
        if !walks_rows(addresses, lookup, &references) {
            addresses.ascending = true;
            references = Reference::all(addresses, lookup, builder)?;
        }
        let groups = ReferenceGroup::partition(&references);
        let mut version = Self {
            ascending: addresses.ascending,
            gather: Gather::find(&references, builder, |_| true),
            apart: independence(addresses, &groups, record)?,
            ..Self::default()
        };
        if let Some((privatized, apart)) =
            version.separate_additions(&groups, addresses.subject.linearized.marks.recursive)
        {
            version.apart.extend(apart);
            (version.parallel, version.privatized) = (true, privatized);
        }
        (version.ascending || version.parallel || !version.gather.is_empty()).then_some(version)
    }

    /// The plan for a loop whose iterations depend on each other, which can still keep a stencil's sums in registers.
    fn gathering(references: &[Reference], builder: &mut Builder) -> Option<Self> {
        let written = || {
            references.iter().filter(|reference| reference.effect != Effect::Adds).flat_map(|reference| &reference.span)
        };
        // Leave out the stencils of an array that the loop also writes. Their run-time test would nearly always fail.
        let may_wait =
            |span: &Extent| span.start.stride != 0 && written().all(|other| other.start.base != span.start.base);
        let gather = Some(Gather::find(references, builder, may_wait)).filter(|gather| !gather.is_empty())?;
        Some(Self { apart: gather.conflicts(&ReferenceGroup::partition(references))?, gather, ..Self::default() })
    }

    /// Whether one iteration accesses a byte of a strided group twice, and writes it at least once.
    fn revisits_strided(&self, group: &ReferenceGroup) -> bool {
        let revisits = |one: &Reference, other: &Reference| {
            let in_memory = self.gather.keeps(one) && self.gather.keeps(other);
            one.inst != other.inst && one.effect != Effect::Reads && in_memory && one.meets_at_once(other)
        };
        group.span.as_ref().is_some_and(|span| span.is_strided) && group.any_pair(group, revisits)
    }

    /// Makes sure that no two iterations add to the same element, by private buffers or else by more pairs of spans
    /// that must be apart. `None` if that is not possible.
    fn separate_additions(
        &self,
        groups: &[ReferenceGroup],
        is_recursive: bool,
    ) -> Option<(PrivateBuffers, Vec<(Extent, Extent)>)> {
        let adds = |reference: &Reference| reference.effect == Effect::Adds && self.gather.keeps(reference);
        let both_add =
            |one: &Reference, other: &Reference| adds(one) && adds(other) && one.access.may_overlap(other.access);
        let (mut privatized, mut apart, mut tests) = (PrivateBuffers::default(), Vec::new(), self.apart.len());
        for (position, group) in groups.iter().enumerate() {
            (!group.any_pair(group, |one, other| both_add(one, other) && one.meets_later(other))).then_some(())?;
            (!self.revisits_strided(group)).then_some(())?;
            let adds_too = |earlier: &&ReferenceGroup| {
                earlier.any_pair(group, both_add) && !earlier.any_pair(group, Reference::conflicts_with)
            };
            let pairs: Vec<(Extent, Extent)> = groups[..position]
                .iter()
                .filter(adds_too)
                .map(|earlier| earlier.spans_with(group))
                .collect::<Option<_>>()?;
            tests += pairs.len();
            let only_adds = group.members.iter().all(|reference| reference.effect == Effect::Adds);
            let additions: Vec<&Reference> =
                group.members.iter().copied().filter(|reference| adds(reference)).collect();
            if pairs.is_empty() || is_recursive || !only_adds || !privatized.add(&additions, &pairs) {
                apart.extend(pairs);
            }
        }
        (tests <= MOST_TESTS).then_some((privatized, apart))
    }
}

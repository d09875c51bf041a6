//! Plans the faster version of an innermost loop's reversal, and what must be tested before it runs.
//!
//! The mark of a parallel loop promises LLVM that no iteration depends on another. LLVM 18 then records no
//! dependences at all, not even those within an iteration, and its vectoriser moves strided loads up and strided
//! stores down to form interleaved groups:
//!
//! ```text
//! a = load p[2i]; store p[2i+1]; b = load p[2i+1]   =>   (a, b) = load p[2i..2i+1]; store p[2i+1]
//! ```
//!
//! So a loop gets the mark only if no strided access meets a write within an iteration either. Within a row that
//! is decided here, and between rows by the tests of [`Extent::are_apart`].

use super::{
    affine::{Addresses, Extent},
    detour::Detours,
    gather::Gather,
    lookup::Lookup,
    order::{independence, walks_rows},
    record::Record,
    touches::{Effect, Row, Touch},
};
use crate::ir::Builder;

const MOST_TESTS: usize = 48;

#[derive(Default)]
pub struct Shortcut {
    /// It takes the iterations in the order in which they ran, so that vectors need no shuffles.
    pub ascending: bool,
    /// No iteration touches what another writes, so LLVM may vectorise it without tests of its own.
    pub parallel: bool,
    pub gather: Gather,
    pub detours: Detours,
    /// It is right only if the spans of each pair are [apart](Extent::are_apart).
    pub apart: Vec<(Extent, Extent)>,
}

impl Shortcut {
    pub fn plan(
        mut addresses: Addresses,
        lookup: &Lookup,
        builder: &mut Builder,
        record: Option<&Record>,
    ) -> Option<Self> {
        addresses.subject.accumulator.is_plain().then_some(())?;
        let mut touches = Touch::all(addresses, lookup, builder)?;
        let few = |apart: &Vec<(Extent, Extent)>| apart.len() <= MOST_TESTS;
        if independence(addresses, &Row::group(&touches), record).filter(few).is_none() {
            return Self::gathering(&touches, builder).filter(|shortcut| few(&shortcut.apart));
        }
        if !walks_rows(addresses, lookup, &touches) {
            addresses.ascending = true;
            touches = Touch::all(addresses, lookup, builder)?;
        }
        let rows = Row::group(&touches);
        let mut shortcut = Self {
            ascending: addresses.ascending,
            gather: Gather::find(&touches, builder, |_| true),
            apart: independence(addresses, &rows, record)?,
            ..Self::default()
        };
        if let Some((detours, apart)) = shortcut.separate_additions(&rows, addresses.subject.linearized.marks.recursive)
        {
            shortcut.apart.extend(apart);
            (shortcut.parallel, shortcut.detours) = (true, detours);
        }
        (shortcut.ascending || shortcut.parallel || !shortcut.gather.is_empty()).then_some(shortcut)
    }

    /// For a loop whose iterations depend on each other.
    fn gathering(touches: &[Touch], builder: &mut Builder) -> Option<Self> {
        let written = || touches.iter().filter(|touch| touch.effect != Effect::Adds).flat_map(|touch| &touch.span);
        // The test would fail for most stencils of an array that the loop writes.
        let may_wait =
            |span: &Extent| span.start.stride != 0 && written().all(|other| other.start.base != span.start.base);
        let gather = Some(Gather::find(touches, builder, may_wait)).filter(|gather| !gather.is_empty())?;
        Some(Self { apart: gather.conflicts(&Row::group(touches))?, gather, ..Self::default() })
    }

    /// Whether one iteration touches a byte of a strided row twice, and writes it.
    fn revisits_strided(&self, row: &Row) -> bool {
        let revisits = |one: &Touch, other: &Touch| {
            let in_memory = self.gather.keeps(one) && self.gather.keeps(other);
            one.inst != other.inst && one.effect != Effect::Reads && in_memory && one.meets_at_once(other)
        };
        row.span.as_ref().is_some_and(|span| span.is_strided) && row.any_pair(row, revisits)
    }

    /// What it takes for no two iterations to add to the same element: detours, and more pairs that are apart.
    fn separate_additions(&self, rows: &[Row], is_recursive: bool) -> Option<(Detours, Vec<(Extent, Extent)>)> {
        let adds = |touch: &Touch| touch.effect == Effect::Adds && self.gather.keeps(touch);
        let both_add = |one: &Touch, other: &Touch| adds(one) && adds(other) && one.access.may_overlap(other.access);
        let (mut detours, mut apart, mut tests) = (Detours::default(), Vec::new(), self.apart.len());
        for (position, row) in rows.iter().enumerate() {
            (!row.any_pair(row, |one, other| both_add(one, other) && one.meets_later(other))).then_some(())?;
            (!self.revisits_strided(row)).then_some(())?;
            let is_rival =
                |earlier: &&Row| earlier.any_pair(row, both_add) && !earlier.any_pair(row, Touch::conflicts_with);
            let pairs: Vec<(Extent, Extent)> = rows[..position]
                .iter()
                .filter(is_rival)
                .map(|earlier| earlier.spans_with(row))
                .collect::<Option<_>>()?;
            tests += pairs.len();
            let only_adds = row.members.iter().all(|touch| touch.effect == Effect::Adds);
            let additions: Vec<&Touch> = row.members.iter().copied().filter(|touch| adds(touch)).collect();
            if pairs.is_empty() || is_recursive || !only_adds || !detours.add(&additions, &pairs) {
                apart.extend(pairs);
            }
        }
        (tests <= MOST_TESTS).then_some((detours, apart))
    }
}

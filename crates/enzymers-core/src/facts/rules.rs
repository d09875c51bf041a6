//! What the front end says of a call with a rule that is written in Julia.

use std::{fmt, ops::Range};

/// What a call with a rule may do to its operands, of which the function is the first.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct RuleEffects {
    /// One bit for each operand that the call does not write to.
    pub read_only: u64,
    /// The same for those that every forward rule, and every reverse rule, takes as a constant.
    pub constant: [u64; 2],
    /// The same for those whose only mutable objects are arrays of floats.
    pub float_arrays: u64,
    /// It may write to anything that unseen code can reach, and not just to the other operands.
    pub writes_elsewhere: bool,
    /// It may return or store references to its operands.
    pub keeps_operands: bool,
    /// What it writes is active even if no operand is, as is data that comes from another process.
    pub is_source: bool,
    /// It is a user's function, and so may have poles of which nothing is known.
    pub has_poles: bool,
}

impl RuleEffects {
    pub fn only_reads(self, operand: usize) -> bool {
        self.read_only >> operand.min(63) & 1 == 1
    }

    pub fn wants_constant(self, operand: usize, reverse: bool) -> bool {
        self.constant[usize::from(reverse)] >> operand.min(63) & 1 == 1
    }

    pub fn has_only_float_arrays(self, operand: usize) -> bool {
        self.float_arrays >> operand.min(63) & 1 == 1
    }

    /// Reads the fields in their order, as in `6 1 1 7 false true false true`.
    pub(super) fn from_words(words: &[&str]) -> Option<Self> {
        let [read_only, forward, reverse, float_arrays, writes, keeps, source, poles] = words else { return None };
        Some(Self {
            read_only: read_only.parse().ok()?,
            constant: [forward.parse().ok()?, reverse.parse().ok()?],
            float_arrays: float_arrays.parse().ok()?,
            writes_elsewhere: writes.parse().ok()?,
            keeps_operands: keeps.parse().ok()?,
            is_source: source.parse().ok()?,
            has_poles: poles.parse().ok()?,
        })
    }
}

impl fmt::Display for RuleEffects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read_only, constant: [forward, reverse], float_arrays, .. } = self;
        write!(f, "{read_only} {forward} {reverse} {float_arrays} ")?;
        write!(f, "{} {} {} {}", self.writes_elsewhere, self.keeps_operands, self.is_source, self.has_poles)
    }
}

/// A declaration that stands for a function with a rule, on operands of known types. It takes the leaves of the
/// operands, which are scalars and objects, and returns those of the result.
///
/// Its name says all this. `enzymers.rule.2.6.1.1.7.false.true.false.true.0_3_1` has the number 2, then its
/// [`RuleEffects`], and operands of 0, 3 and 1 leaves.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct TypedRule {
    /// The number by which the front end knows the Julia types of the call.
    pub number: usize,
    pub effects: RuleEffects,
    /// For each operand, the positions of its leaves among the arguments.
    pub operands: Vec<Range<usize>>,
}

impl TypedRule {
    pub fn from_name(name: &str) -> Option<Self> {
        let words: Vec<&str> = name.strip_prefix("enzymers.rule.")?.split('.').collect();
        let [number, effects @ .., counts] = &words[..] else { return None };
        let (mut operands, mut start) = (Vec::new(), 0_usize);
        for count in counts.split('_') {
            let end = start.checked_add(count.parse().ok()?)?;
            operands.push(std::mem::replace(&mut start, end)..end);
        }
        Some(Self { number: number.parse().ok()?, effects: RuleEffects::from_words(effects)?, operands })
    }

    pub fn leaf_count(&self) -> usize {
        self.operands.last().map_or(0, |last| last.end)
    }
}

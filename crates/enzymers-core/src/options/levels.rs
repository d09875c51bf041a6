//! The numbering of the lanes of a nested derivative, which is a derivative of a derivative.
//!
//! A derivative is never differentiated again. Instead the original function is differentiated once for all *levels*,
//! with a lane for each mixed derivative, as with hyper-dual numbers. A value's *components* are the value itself and
//! then its lanes, so lane `k` is component `k + 1`.
//!
//! A component's number has one digit for each level, and the outermost level is the least significant. A digit is zero
//! if the component is not a derivative by that level, and otherwise counts the directions of that level's batch from
//! one. For an outer batch of two directions `a` and `b`, over one inner direction `c`:
//!
//! ```text
//! component      0     1      2      3      4         5
//! holds          x     dx/da  dx/db  dx/dc  d²x/dadc  d²x/dbdc
//! ```
//!
//! At most one level is in reverse mode. The lanes that are derivatives by that level are linear, and are transposed.
//! The others are *forward lanes*: the forward sweep computes them like the value itself.

const MOST_LEVELS: usize = 8;

/// The widths of nested derivatives, outermost first. A derivative that is not nested has none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Levels {
    widths: [usize; MOST_LEVELS],
    count: usize,
    /// The one level that is in reverse mode.
    reversed: Option<usize>,
}

/// A term of a product: component `factor` of a partial derivative times component `input` of a
/// tangent is added to component `output`.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Term {
    pub factor: usize,
    pub input: usize,
    pub output: usize,
}

impl Levels {
    /// Takes for each level whether it is in reverse mode, and its width. Gives `None` for too many levels, or
    /// for several in reverse mode.
    pub fn new(list: impl IntoIterator<Item = (bool, usize)>) -> Option<Self> {
        let mut levels = Self::default();
        for (is_reverse, width) in list {
            if is_reverse && levels.reversed.replace(levels.count).is_some() {
                return None;
            }
            *levels.widths.get_mut(levels.count)? = width;
            levels.count += 1;
        }
        Some(levels)
    }

    pub fn is_nested(&self) -> bool {
        self.count > 1
    }

    /// The step between components that differ by one in this level's digit.
    fn stride(&self, level: usize) -> usize {
        self.widths[..level].iter().map(|width| width + 1).product()
    }

    fn has_digit(&self, lane: usize, level: usize) -> bool {
        !((lane + 1) / self.stride(level)).is_multiple_of(self.widths[level] + 1)
    }

    /// Whether a lane is a forward lane: one level is in reverse mode, and the lane is not a derivative by that level.
    pub fn is_forward_lane(&self, lane: usize) -> bool {
        self.reversed.is_some_and(|level| !self.has_digit(lane, level))
    }

    /// Whether a lane of a nested derivative is a derivative by the innermost level, and perhaps by others too.
    pub fn is_inner(&self, lane: usize) -> bool {
        self.is_nested() && self.has_digit(lane, self.count - 1)
    }

    pub fn has_forward_inside_reverse(&self) -> bool {
        self.reversed.is_some_and(|level| level + 1 < self.count)
    }

    pub fn is_reversed_innermost(&self, level: usize) -> bool {
        self.reversed == Some(level) && level + 1 == self.count
    }

    /// The levels in the order of differentiation. The reversed one comes last, so that no partial
    /// derivative depends on its lanes.
    pub fn order(&self) -> Vec<usize> {
        (0..self.count).filter(|&level| Some(level) != self.reversed).chain(self.reversed).collect()
    }

    /// The components that are first derivatives by this level: one for each direction of its batch.
    pub fn units(&self, level: usize) -> impl Iterator<Item = usize> + use<> {
        let stride = self.stride(level);
        (1..=self.widths[level]).map(move |digit| digit * stride)
    }

    /// The terms of the Leibniz rule for the product of a partial derivative and a tangent of `level`, where both
    /// factors have components by the levels `earlier`.
    ///
    /// Forward mode over reverse mode must differentiate the transposed product, but transposition comes last. So for a
    /// level outside the reversed one, the terms are emitted with input and output swapped, and transposing swaps them
    /// back.
    pub fn product_rule(&self, earlier: &[usize], level: usize) -> Vec<Term> {
        let mut terms = vec![Term { factor: 0, input: 0, output: 0 }];
        for &other in earlier {
            let is_transposed = self.reversed == Some(level) && other < level;
            for term in terms.clone() {
                for unit in self.units(other) {
                    let (factor, input, output) = (term.factor + unit, term.input + unit, term.output + unit);
                    terms.push(Term { input, output, ..term });
                    terms.push(if is_transposed {
                        Term { factor, input, ..term }
                    } else {
                        Term { factor, output, ..term }
                    });
                }
            }
        }
        terms
    }
}

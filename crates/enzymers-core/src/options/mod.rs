//! Which derivative is asked for.

mod levels;

pub use levels::Levels;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Mode {
    Forward,
    /// Forward, with bounds on rounding errors as the tangents.
    RoundingError,
    /// Both sweeps in one call.
    Reverse,
    /// The sweeps are called separately, and anything may happen in between.
    Split,
    /// One sweep runs the function and writes a tape, which any number of others push tangents through.
    SplitForward,
}

impl Mode {
    pub fn is_reverse(self) -> bool {
        matches!(self, Self::Reverse | Self::Split)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub mode: Mode,
    /// The number of tangents or adjoints that are computed together.
    pub width: usize,
    /// How the lanes of a nested derivative are arranged.
    pub levels: Levels,
    /// A zero derivative stays zero, even times an infinity or a NaN.
    pub strong_zero: bool,
    /// Throw where a derivative first becomes NaN.
    pub check_nan: bool,
    /// The derivative is called by another, which gives mutable constants shadows. On a device, another launches it.
    pub called_by_derivative: bool,
    /// Several threads run the derivative on the same shadows. The triple of a GPU implies this.
    pub parallel: bool,
    /// Tell the package what each source line puts on the tape.
    pub measured: bool,
}

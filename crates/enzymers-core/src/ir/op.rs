//! The operations of the IR.

use std::rc::Rc;

use super::{Access, Block, FunctionId, Meaning, Value};
use crate::{
    Frame,
    llvm::{self, FloatPredicate, IntPredicate, Opcode, Ordering, Position, Type},
};

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Flags {
    pub fast_math: u32,
    pub no_signed_wrap: bool,
    pub no_unsigned_wrap: bool,
    pub exact: bool,
}

impl Flags {
    pub const REASSOCIATE: u32 = 1;
    pub const NO_SIGNED_ZEROS: u32 = 1 << 3;
    pub const RECIPROCAL: u32 = 1 << 4;
    pub const CONTRACT: u32 = 1 << 5;

    pub fn fast(fast_math: u32) -> Self {
        Self { fast_math, ..Self::default() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Callee {
    Defined(FunctionId),
    External(llvm::Function),
    /// The last argument is the function's address.
    Indirect,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub callee: Callee,
    pub meaning: Meaning,
    /// The call whose type and attributes this one has. Without one, they are the callee's.
    pub template: Option<llvm::Instruction>,
    /// How many of the last arguments are objects that the call merely keeps alive.
    pub roots: usize,
    /// If the callee throws, the call returns zeros and sets the flag that [`Marker::Threw`](super::Marker::Threw) reads.
    pub guarded: bool,
}

impl Call {
    /// How a guarded call is marked in LLVM's IR.
    pub(super) const GUARDED: &str = "enzymers_guarded";

    /// The attributes that do not hold for a guarded call.
    pub const PROMISES: [(Position, &str); 5] = [
        (Position::Function, "noreturn"),
        (Position::Result, "nonnull"),
        (Position::Result, "noundef"),
        (Position::Result, "dereferenceable"),
        (Position::Result, "dereferenceable_or_null"),
    ];

    pub fn new(callee: Callee, meaning: Meaning) -> Self {
        Self { callee, meaning, template: None, roots: 0, guarded: false }
    }

    /// The arguments proper, without the roots and the address of an indirect callee.
    pub fn arguments<'a>(&self, args: &'a [Value]) -> &'a [Value] {
        &args[..args.len() - self.roots - usize::from(self.callee == Callee::Indirect)]
    }
}

/// What a derivative does where an infinity goes from a pole to an absorber, and the slope between them is lost.
///
/// Of the two, the one that a derivative passes first *reports* that to the host. The other then *marks* the zero that
/// it would pass on, by making it a NaN. The host throws if that reaches a derivative which its caller wants. So a pole
/// is harmless if its operand turns out to be constant, or if its absorber is not used.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Watch {
    /// Reports a tangent that is not zero.
    Pole,
    /// Marks a tangent, after a pole has been reported.
    Absorber,
    /// Reports an adjoint that is not zero.
    AbsorberAdjoint,
    /// Marks an adjoint, after an absorber has been reported.
    PoleAdjoint,
    /// Reports a zero as an absorber, where the adjoint that has gone into that cannot be seen.
    Unseen,
    /// Marks any derivative that is not zero.
    Loss,
}

impl Watch {
    pub fn transposed(self) -> Self {
        match self {
            Self::Pole => Self::PoleAdjoint,
            Self::Absorber => Self::AbsorberAdjoint,
            other => other,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Op {
    Binary(Opcode, Flags),
    Negate(Flags),
    CompareInts(IntPredicate),
    CompareFloats(FloatPredicate, Flags),
    Cast(Opcode),
    Freeze,
    Select(Flags),
    /// `pointer, bytes`
    Offset {
        in_bounds: bool,
    },
    ExtractElement,
    InsertElement,
    Shuffle(Vec<i32>),
    /// A stack slot, always in the entry block.
    Alloca {
        ty: Type,
        count: u64,
        alignment: u32,
        zeroed: bool,
    },
    /// `address`
    Load(Access),
    /// `value, address`
    Store(Access),
    /// `float, address`: an atomic addition whose result nothing uses.
    AtomicAdd(Access),
    Call(Rc<Call>),
    /// A fence or an atomic update, lowered by copying its origin.
    Opaque(Opcode),
    Phi(Vec<Block>),

    /// The running task's state, which Julia's intrinsics and functions take.
    TaskState,
    /// The object table. Linking turns it into a parameter.
    ObjectTable,
    /// The tape. Linking turns it into a parameter.
    Tape,

    /// `tangent, factor`: a product or quotient. If `strong`, a zero tangent gives zero whatever the factor.
    Scale {
        divide: bool,
        strong: bool,
    },
    /// `tangent, error`: returns the tangent, or throws the error if it is NaN.
    CheckNan,
    /// `tangent, condition`: returns the tangent, which is watched where the condition holds. The frames are the error's.
    Watch(Watch, Rc<[Frame]>),
    /// `condition`: where it holds, the forward sweep has passed a pole whose infinity a reverse rule may absorb unseen.
    NotePole,
    /// `tangent, address`: adds to shadow memory. Only reverse mode makes it, on its way to the sweeps.
    AddTo(Access),
    /// `float, address`: the reverse sweep stores the float there, to undo the store that follows.
    Restore(Access),
    /// `bytes`: the reverse sweep pops this many off the tape, which the host has pushed before this point.
    PopBytes,
    /// `position`: the address of that byte of the tape. It is good until the next push.
    TapeAddress,
    /// In the reverse sweep, the arguments stay alive until it has passed this point.
    KeepAlive,
    /// In the reverse sweep, Julia reverses the boxed call that comes before this point.
    ReverseBoxed,

    /// `simd` marks the back edge of a loop whose reductions may be reordered.
    Jump {
        target: [Block; 1],
        simd: bool,
    },
    Branch {
        targets: [Block; 2],
        simd: bool,
    },
    /// The arguments are the selector and a constant for each target but the first, the default.
    Switch(Vec<Block>),
    Return,
    Unreachable,
}

impl Op {
    pub fn is_terminator(&self) -> bool {
        matches!(self, Op::Jump { .. } | Op::Branch { .. } | Op::Switch(_) | Op::Return | Op::Unreachable)
    }

    pub fn targets(&self) -> &[Block] {
        match self {
            Op::Jump { target, .. } => target,
            Op::Branch { targets, .. } => targets,
            Op::Switch(targets) => targets,
            _ => &[],
        }
    }

    pub fn targets_mut(&mut self) -> &mut [Block] {
        match self {
            Op::Jump { target, .. } => target,
            Op::Branch { targets, .. } => targets,
            Op::Switch(targets) => targets,
            _ => &mut [],
        }
    }

    pub fn is_simd_back_edge(&self) -> bool {
        matches!(self, Op::Jump { simd: true, .. } | Op::Branch { simd: true, .. })
    }

    pub fn as_call(&self) -> Option<&Call> {
        if let Op::Call(call) = self { Some(call) } else { None }
    }

    pub fn meaning(&self) -> Option<&Meaning> {
        self.as_call().map(|call| &call.meaning)
    }

    pub fn defined_callee(&self) -> Option<FunctionId> {
        match self.as_call()?.callee {
            Callee::Defined(callee) => Some(callee),
            _ => None,
        }
    }

    /// Whether the results depend on the arguments alone, and nothing else happens.
    pub fn is_pure(&self) -> bool {
        match self {
            Op::Call(call) => call.meaning.is_pure(),
            Op::Alloca { .. } | Op::Load(_) | Op::Store(_) | Op::Opaque(_) | Op::Phi(_) => false,
            Op::AtomicAdd(_) | Op::AddTo(_) | Op::Restore(_) | Op::KeepAlive | Op::ReverseBoxed => false,
            Op::PopBytes | Op::TapeAddress | Op::NotePole => false,
            op => !op.is_terminator(),
        }
    }

    /// Whether the instruction may be deleted when its results are unused.
    pub fn is_removable(&self) -> bool {
        match self {
            Op::Load(access) => {
                !access.volatile
                    && matches!(
                        access.ordering,
                        Ordering::LLVMAtomicOrderingNotAtomic | Ordering::LLVMAtomicOrderingUnordered
                    )
            }
            Op::Alloca { .. } | Op::Phi(_) | Op::TapeAddress => true,
            op => op.is_pure(),
        }
    }
}

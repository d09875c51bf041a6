//! What the front end knows and LLVM's types do not say.
//!
//! Facts travel in the module itself, as string attributes and one table of named metadata, so a
//! printed module is a complete input for `enzymers-opt`.

pub mod abi;
mod gpu;
mod layout;
mod marks;
mod rules;

use std::fmt;

pub use gpu::{SHARED, Target};
pub use layout::{Field, FloatKind, Layout, LayoutId, Layouts, Slot};
pub use marks::*;
pub use rules::{RuleEffects, TypedRule};

/// On a parameter or a result: the [`Layout`] of that value itself, in its text form. A pointer
/// to one value of layout 3, on the heap or on the stack, is `8 0:obj#3`.
pub const TYPE: &str = "enzymers_type";

/// On a function: its name in the source, for messages.
pub const NAME: &str = "enzymers_name";

/// On a function: it computes the mathematical function of this name from its scalar parameters.
pub const MATH: &str = "enzyme_math";

/// On a function or a call: it has no derivative, and moves no float that has one.
pub const INACTIVE: &str = "enzyme_inactive";

/// On a function: the index of the object through which Julia's own code for it is called when
/// no derivative is needed. The first word of that object is the code's address, or null until
/// the run-time function `resolve_native` has been called on it.
pub const NATIVE: &str = "enzymers_native";

/// On a function or a call without a derivative: it reaches no float through its pointers.
pub const FLOAT_FREE: &str = "enzymers_float_free";

/// On a function without a derivative: the most that it writes besides the buffers for its results. That is `nothing`,
/// or `integers` for objects that reach no float. `outside` sets no bound, and says that it has an effect which the
/// replay of a loop must not repeat.
pub const WRITES: &str = "enzymers_writes";

/// On one of Julia's builtin functions: its result has no derivative, and it changes nothing.
pub const INSPECTING: &str = "enzymers_inspecting";

/// On a declaration `ptr ()`: it returns the Julia object at this index of the object table.
pub const OBJECT: &str = "enzymers_object";

/// On such a declaration: the [`ObjectKind`], in lower case.
pub const KIND: &str = "enzymers_kind";

/// On such a declaration whose object is a concrete type: the number of its instances' layout.
pub const INSTANCES: &str = "enzymers_instances";

/// `obj (obj value, obj type)`: returns `value`, which is an instance of the concrete `type`.
pub const TYPED: &str = "enzymers.typed";

/// With a suffix such as `.f64`, `float (float)`: its argument without a derivative.
pub const CUT: &str = "enzymers.cut";

/// With a suffix such as `.f64`, `float (float, float)`: its first argument with the derivative
/// of its second.
pub const GRAFT: &str = "enzymers.graft";

/// With such a suffix, `float (float)`: a zero without a slope, which stands for a function that is finite where its
/// argument is infinite. If that infinity comes from a pole, the derivative is refused.
pub const ABSORB: &str = "enzymers.absorb";

/// With such a suffix, `float (float)`: returns its argument, which stands for a pole where it is infinite.
pub const POLE: &str = "enzymers.pole";

/// With such a suffix, `i8 (float)`: whether the program ranks the first of equal elements highest, in the array that
/// the argument is loaded from. If the program ranks none, the last is highest.
pub const RANKS_FIRST_HIGHER: &str = "enzymers.ranks_first_higher";

/// With a suffix such as `.f64`, `i8 (float)`: one if its argument is active, and otherwise zero.
pub const HAS_DERIVATIVE: &str = "enzymers.has_derivative";

/// `void (ptr)`: the program is about to make an object of this address.
pub const OBJECT_ADDRESS: &str = "enzymers.address_of_object";

/// `void ()`: the `try` block that has just been entered has a `finally` block.
pub const FINALLY: &str = "enzymers.finally";

/// What a constant object means for derivatives.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum ObjectKind {
    /// It holds no float and never changes: a type, a symbol, a string, an empty `Memory`.
    Inert,
    /// It holds floats, but nothing reachable from it can change.
    Frozen,
    /// Something reachable from it can change.
    Mutable,
    /// An inert function: calling it on `f, args...` calls `f(args...)`, which has no derivative.
    Inactive,
    /// The same, where Julia must see the call if tasks or constants may hold active data.
    Observed,
    /// The same, where `f` may change its operands, so that Julia must bring their shadows up to date.
    Watched,
    /// An inert function that throws a refusal.
    Refusing,
    /// An inert function: calling it on `f, args...` calls `f(args...)`, which has a rule.
    Rule(RuleEffects),
}

impl ObjectKind {
    /// A rule's name is followed by the fields of its effects, as in `rule 6 1 1 7 false true false true`.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.split(' ').collect::<Vec<_>>()[..] {
            ["inert"] => Self::Inert,
            ["frozen"] => Self::Frozen,
            ["mutable"] => Self::Mutable,
            ["inactive"] => Self::Inactive,
            ["observed"] => Self::Observed,
            ["watched"] => Self::Watched,
            ["refusing"] => Self::Refusing,
            ["rule", ref effects @ ..] => Self::Rule(RuleEffects::from_words(effects)?),
            _ => return None,
        })
    }
}

/// The text that [`ObjectKind::from_name`] reads.
impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(effects) => write!(f, "rule {effects}"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

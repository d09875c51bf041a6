//! The errors that a derivative throws when it reaches code that it cannot differentiate.

use super::Code;

#[derive(Clone, PartialEq, Eq, Hash, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the C function `{0}` received active data, and no derivative of it is known")]
    NoRule(String),
    #[error("the bits of an active float are used as an integer in a way that has no derivative")]
    FloatBits,
    #[error("active memory is copied or read as bytes whose type is not known")]
    UntypedMemory,
    #[error("an active float is moved in parts, or as a float of another size")]
    SplitFloat,
    #[error("a masked access covers active floats together with other data")]
    MixedMask,
    #[error("the rule `{0}` is needed, whose parameters or results do not match its function")]
    RuleSignature(String),
    #[error("the rule for `{0}` is needed, but {1}")]
    RuleLimit(String, &'static str),
    #[error("active floats are in memory that Julia does not manage, or behind a pointer made from an integer")]
    ForeignMemory,
    #[error("the address of active memory is kept or used where its derivative cannot follow")]
    PublishedAddress,
    #[error("an array or a table no longer has the size or the contents of its shadow")]
    ShadowLags,
    #[error("an atomic operation moves active data")]
    Atomic,
    #[error("a derivative became NaN")]
    NotANumber,
    #[error("the infinity of a pole, such as `log(0)`, is made finite again where its slope cannot be followed")]
    LostPole,
    #[error("a shortcut at one exact value may lack the slope of the general side, which cannot be added to it")]
    HiddenSlope,
    #[error("a second derivative is taken through a norm that is zero")]
    Cone,
}

impl Refusal {
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::RuleSignature(_) => Some(Code::A2),
            Self::UntypedMemory => Some(Code::A3),
            Self::SplitFloat => Some(Code::A4),
            Self::MixedMask => Some(Code::A5),
            _ => None,
        }
    }

    /// A way out.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::NoRule(_) => {
                "Write the computation in Julia, give the Julia function around the call a rule with `EnzymeRules`, or pass it `EnzymeRS.ignore_derivatives(x)` if it needs no derivative."
            }
            Self::FloatBits => {
                "Use Base's functions, such as `ldexp`, `significand` and `copysign`, or reinterpret `EnzymeRS.ignore_derivatives(x)` if the result needs no derivative."
            }
            Self::UntypedMemory => {
                "Copy with `copyto!` or through typed pointers, and keep floats of different widths out of the `Union` of a field or an array."
            }
            Self::SplitFloat => "Load, store and reinterpret each float whole, and as its own type.",
            Self::MixedMask => "Use one masked access for each run of floats of one type.",
            Self::RuleSignature(_) | Self::RuleLimit(..) => {
                "See the conventions and limits of registered rules in `docs/passes.md`."
            }
            Self::ForeignMemory => {
                "Keep the data in an `Array`, a `Memory` or a `Ref`, and derive pointers from it with `pointer`."
            }
            Self::PublishedAddress => {
                "Pass the array or the object itself. For a pool of threads that takes addresses, such as Polyester's, use `Threads.@threads` or one thread."
            }
            Self::ShadowLags => {
                "Copy what `ignore_derivatives` or an inactive function returns or keeps, if either name is resized later. For an argument that grows, make the shadow with `make_zero`."
            }
            Self::Atomic => "Use plain loads and stores for data that has a derivative.",
            Self::LostPole => {
                "Write the formula without the pole, as `w * exp(l)` for `exp(log(w) + l)`, or move away from the zero. If that zero needs no derivative, pass it through `EnzymeRS.ignore_derivatives`."
            }
            Self::Cone => {
                "Write its square without the root, as `sum(abs2, x)` for `norm(x)^2`, or move away from the zero."
            }
            Self::HiddenSlope => {
                "Remove the shortcut, or take it only if `!within_autodiff()`. If the tested value needs no derivative, pass it through `EnzymeRS.ignore_derivatives`."
            }
            Self::NotANumber => {
                "Look for a point where the function has no finite slope. If a zero derivative met an infinite slope, use `set_strong_zero`."
            }
        }
    }
}

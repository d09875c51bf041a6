//! The marks that the preservation pass records for the engine, under Enzyme's names.

use crate::llvm::{Function, Position};

/// Metadata on a function: its rule for forward mode.
pub const FORWARD_RULE: &str = "enzyme_derivative";

/// Metadata on a function: the first half of a rule, which computes the result and a tape.
pub const AUGMENTED_RULE: &str = "enzyme_augment";

/// Metadata on a function: the second half of its rule for reverse mode.
pub const REVERSE_RULE: &str = "enzyme_gradient";

/// Metadata on a function: the second half of its rule for split forward mode.
pub const SPLIT_RULE: &str = "enzyme_splitderivative";

/// Metadata on an allocator: the function that frees its memory.
const DEALLOCATOR: &str = "enzyme_deallocator_fn";

/// All metadata that names a function for derivatives to call.
pub const HELPERS: [&str; 5] = [FORWARD_RULE, AUGMENTED_RULE, REVERSE_RULE, SPLIT_RULE, DEALLOCATOR];

/// On a function: it has a rule for the mode at hand. The engine sets this itself.
pub const RULED: &str = "enzymers_ruled";

/// On a function: it allocates as many bytes as the argument at this index says.
pub const ALLOCATOR: &str = "enzyme_allocator";

/// On a function: it frees the argument at this index. The engine sets this itself.
pub const RELEASES: &str = "enzymers_releases";

/// On a function or a call: the reverse sweep calls it again and does not tape its result.
pub const RECOMPUTE: &str = "enzyme_shouldrecompute";

/// On a function or a parameter: no two threads read the same element.
pub const ELEMENTWISE: &str = "enzyme_elementwise_read";

/// How to free what an allocator returns.
pub struct Deallocator {
    pub function: Function,
    /// For each of its parameters: the index of the allocator's argument, or `None` for the memory.
    pub arguments: Vec<Option<usize>>,
}

impl Deallocator {
    pub fn of(allocator: Function) -> Option<Self> {
        let list = allocator.attribute_text(Position::Function, "enzyme_deallocator")?;
        let argument = |text: &str| if text.trim() == "-1" { Some(None) } else { text.trim().parse().ok().map(Some) };
        let arguments: Vec<Option<usize>> = list.split(',').map(argument).collect::<Option<_>>()?;
        let function = allocator.attached_function(DEALLOCATOR)?;
        arguments.contains(&None).then_some(Self { function, arguments })
    }
}

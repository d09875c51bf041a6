//! The source positions of a derivative's instructions.
//!
//! Each instruction has the position of the one that it was made from. LLVM wants every position to lead back to
//! the subprogram of the function that it is in, and one original becomes several functions. So a new function gets a
//! subprogram of its own, and all of the original counts as inlined into that:
//!
//! ```text
//! in f:             getindex at essentials.jl:920, f at model.jl:3
//! in d_f_reverse:   getindex at essentials.jl:920, f at model.jl:3, the subprogram of d_f_reverse
//! ```
//!
//! Julia leaves a subprogram without a name out of backtraces and profiles. Those of the root's sweeps have names,
//! which tell the sweeps apart.
//!
//! Only a call can be in a backtrace. Other instructions leave out the innermost frames that are Base's, such as
//! `+` and `getindex`. Those are most of all frames, and each takes LLVM time to compile.

use rustc_hash::FxHashMap;

use crate::{
    facts::abi,
    llvm::{self, Metadata},
};

pub enum Locations {
    /// The function replaces its origin's body, where the positions are right as they are.
    Original,
    None,
    Inlined {
        /// A location in the function's own subprogram.
        start: Metadata,
        /// The location of the last instruction, which also serves those that have none.
        last: Metadata,
        moved: FxHashMap<Metadata, Metadata>,
    },
}

impl Locations {
    pub fn inlined_at(start: Metadata) -> Self {
        Self::Inlined { start, last: start, moved: FxHashMap::default() }
    }

    pub fn of(&mut self, origin: Option<llvm::Instruction>, is_call: bool) -> Option<Metadata> {
        let original = || origin.and_then(llvm::Instruction::location);
        match self {
            Self::Original => original(),
            Self::None => None,
            Self::Inlined { start, last, moved } => {
                if let Some(location) = original() {
                    *last = inline(if is_call { location } else { outside_base(location) }, *start, moved);
                }
                Some(*last)
            }
        }
    }
}

fn outside_base(mut location: Metadata) -> Metadata {
    while let Some(call) = location.inlined_at().filter(|_| abi::is_file_of_base(&location.file())) {
        location = call;
    }
    location
}

fn inline(location: Metadata, start: Metadata, moved: &mut FxHashMap<Metadata, Metadata>) -> Metadata {
    if let Some(&known) = moved.get(&location) {
        return known;
    }
    let call = location.inlined_at().map_or(start, |call| inline(call, start, moved));
    *moved.entry(location).or_insert(location.with_inlined_at(call))
}

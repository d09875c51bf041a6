//! The calling-convention passes: they give a function with many results the single `sret` and the single root list
//! that Julia's GC lowering understands.
//!
//! A derivative returns a value and its shadows, so it has several result parameters where the original had one. Three
//! terms are used throughout:
//!
//! - A *GC leaf* is a pointer that the collector tracks, at any depth of a type.
//! - A *buffer* is a parameter marked `enzyme_sret`, which points to memory for a result.
//! - A *root list* is a parameter marked `enzymejl_returnRoots`, which points to slots that keep returned objects
//!   alive.
//!
//! ```text
//! define i64 @f(ptr "enzyme_sret"="T" %out, ptr "enzymejl_returnRoots"="1" %roots, double %x)
//! =>
//! define void @f(ptr sret({ i64, T }) %merged, ptr "enzymejl_returnRoots"="1" %slots, double %x)
//! ```
//!
//! [`classify`] pairs buffers with root lists, [`plan`] lays out the merged result, and [`body`] and [`callers`]
//! rewrite the function and its calls. All plans are made before the first edit, so an error changes nothing.
//! Afterwards slot `k` of the root list roots the `k`-th GC leaf of the merged result.

mod batched;
mod body;
mod callers;
mod classify;
mod copying;
mod encoding;
mod leaves;
mod paths;
mod plan;
mod pointers;
mod rebuild;
mod rooted;
mod uses;

pub(super) use batched::split_batches;

use super::{Outcome, Result};
use crate::llvm::{Function, Module, Type};

const BUFFER: &str = "enzyme_sret";
const ROOT_LIST: &str = "enzymejl_returnRoots";
/// Each stands for the attribute without `_v` on every lane of a batch.
const BATCHED: [&str; 3] = ["enzyme_sret_v", "enzymejl_returnRoots_v", "enzymejl_rooted_typ_v"];

/// Where a result's GC pointers travel.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Convention {
    /// In the buffer, as before Julia 1.12: `enzyme-fixup-julia-sret`.
    Sret,
    /// In the root list, as from Julia 1.12: `enzyme-fixup-julia`.
    Roots,
    /// Like `Roots`, for code that is known to keep to it. A buffer that mixes pointers with data is
    /// not examined if a root list of its count follows. Its pointer slots are never read, so it may
    /// be passed on or filled by a `memcpy` that leaves garbage in them.
    TrustedRoots,
}

/// Runs `enzyme-fixup-batched-julia` on the functions in `only` and on their calls.
///
/// A rebuilt function keeps its name but not its handle.
pub fn fixup_batched(module: &Module, only: &[Function]) -> Result<Outcome> {
    split_batches(module, only, &[])
}

/// Runs `enzyme-fixup-julia` on the functions in `only` and on their calls.
///
/// A rebuilt function keeps its name but not its handle.
pub fn fixup_julia(module: &Module, only: &[Function], convention: Convention) -> Result<Outcome> {
    merge_results(module, only, convention, &[])
}

pub(super) fn merge_results(
    module: &Module,
    only: &[Function],
    convention: Convention,
    registered: &[Type],
) -> Result<Outcome> {
    let types = encoding::TypeDecoder::new(module, registered);
    let (mut plans, mut warnings) = (Vec::new(), Vec::new());
    for function in definitions(only) {
        plans.extend(plan::Plan::new(module, function, convention, &types, &mut warnings)?);
    }
    // A plan refers to instructions of its function, and rewriting a call may erase those. So all bodies are rewritten
    // before any call.
    let dso_local = module.dso_local_among(plans.iter().map(|plan| plan.function));
    let rewrite = |plan: &plan::Plan| body::rewrite(module, plan, dso_local.contains(&plan.function));
    let rebuilt: Vec<_> = plans.iter().map(rewrite).collect();
    for (plan, function) in plans.iter().zip(rebuilt) {
        for &call in &plan.calls {
            callers::rewrite(module, plan, function, call);
        }
    }
    Ok(Outcome { changed: !plans.is_empty(), warnings })
}

/// The functions that have a body, once each.
fn definitions(functions: &[Function]) -> impl Iterator<Item = Function> {
    let mut seen = rustc_hash::FxHashSet::default();
    functions.iter().copied().filter(move |&function| !function.is_declaration() && seen.insert(function))
}

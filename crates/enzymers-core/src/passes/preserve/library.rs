//! The known effects of library functions.

use super::marks::Edit;
use crate::llvm::Module;

// Bits of the `memory` attribute.
const READS_ARGUMENTS: u64 = 1;
const WRITES_ARGUMENTS: u64 = 2;
const READS_INACCESSIBLE: u64 = 4;

fn memory(name: &str) -> Option<u64> {
    Some(match name {
        "memcmp" | "bcmp" | "memchr" | "strlen" | "strnlen" | "strcmp" | "strncmp" | "strchr" => READS_ARGUMENTS,
        "frexp" | "frexpf" | "frexpl" | "modf" | "modff" | "modfl" => READS_ARGUMENTS | WRITES_ARGUMENTS,
        "omp_get_thread_num" | "omp_get_num_threads" | "omp_get_max_threads" => READS_INACCESSIBLE,
        _ => return None,
    })
}

/// Only declarations are given these effects. LLVM infers those of a definition from its body.
pub fn plan(module: &Module, edits: &mut Vec<Edit>) {
    for function in module.functions().into_iter().filter(|function| function.is_declaration()) {
        if let Some(allowed) = memory(&function.name()) {
            edits.push(Edit::Memory(function, allowed));
            edits.extend(["nounwind", "nofree", "nosync", "willreturn"].map(|name| Edit::Flag(function, name)));
        }
    }
}

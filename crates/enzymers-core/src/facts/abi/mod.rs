//! Julia's ABI as data: the names and offsets that the code from Julia 1.12's compiler relies on.
//!
//! No other module spells out such a name or offset, so a port to another version of Julia starts and
//! ends here. What the running Julia can tell us is not listed at all: the layouts of its types are
//! [`Layouts`](super::Layouts).

mod symbols;

pub use symbols::{Symbol, calls_its_argument, is_builtin, lazily_bound_name, plain_name, runtime_symbols, shape_of};

/// The address spaces by which Julia's code tells the collector what a pointer points to.
pub mod space {
    /// Not seen by the collector: the stack, C memory, and objects that are never freed.
    pub const RAW: u32 = 0;
    pub const OBJECT: u32 = 10;
    /// Inside an object, or on the stack.
    pub const INTERIOR: u32 = 11;
    /// An object that the callee keeps alive.
    pub const CALLEE_ROOTED: u32 = 12;
    /// Inside the elements of a `Memory`.
    pub const LOADED: u32 = 13;

    pub fn is_seen_by_collector(space: u32) -> bool {
        [OBJECT, INTERIOR, CALLEE_ROOTED, LOADED].contains(&space)
    }
}

/// Offsets in bytes within Julia's built-in objects.
pub mod offset {
    /// The number of elements of a `Memory`.
    pub const MEMORY_LENGTH: u64 = 0;
    /// The pointer to the elements of a `Memory`.
    pub const MEMORY_DATA: u64 = 8;
    /// The elements themselves, in a `Memory` that is small enough to be one allocation.
    pub const MEMORY_INLINE_ELEMENTS: u64 = 16;
    /// The `Memory` of an `Array`, which starts with a pointer to its first element.
    pub const ARRAY_MEMORY: u64 = 8;
    /// The first dimension of an `Array`, if it has one.
    pub const ARRAY_SIZE: u64 = 16;
    /// The elements of a `Core.SimpleVector`, which follow its length.
    pub const SIMPLE_VECTOR_ELEMENTS: u64 = 8;
}

/// The names of Julia's type-based alias tags, by the memory that they stand for.
pub mod tbaa {
    /// What all of the names start with.
    pub const PREFIX: &str = "jtbaa";
    pub const STACK: &[&str] = &["jtbaa_stack"];
    pub const ELEMENTS: &[&str] = &["jtbaa_arraybuf", "jtbaa_ptrarraybuf"];
    pub const SELECTORS: &[&str] = &["jtbaa_arrayselbyte"];
    pub const MUTABLE: &[&str] = &["jtbaa_mutab"];
    pub const IMMUTABLE: &[&str] = &["jtbaa_immut"];
    pub const ARRAY_HEADER: &[&str] = &["jtbaa_arraysize", "jtbaa_arrayptr", "jtbaa_memoryref"];
    pub const MEMORY_HEADER: &[&str] = &["jtbaa_memorylen", "jtbaa_memoryptr", "jtbaa_memoryown"];
    pub const CONSTANT: &[&str] = &["jtbaa_const"];
    pub const RUNTIME: &[&str] = &["jtbaa_gcframe", "jtbaa_tag", "jtbaa_binding"];
}

/// The variables that point to the boxes of `false` and of `true`.
pub const BOXED_BOOLS: [&str; 2] = ["jl_false", "jl_true"];

/// The attribute of the parameter in which a function receives the task's state.
pub const TASK_STATE_PARAMETER: &str = "swiftself";

/// The operand bundle of the objects that a call keeps alive.
pub const ROOTS_BUNDLE: &str = "jl_roots";

/// Loop metadata from `@simd`: reductions may be reordered.
pub const SIMD_LOOP: &str = "julia.simdloop";

/// Loop metadata from `@simd ivdep`: no iteration touches memory that another writes.
pub const INDEPENDENT_LOOP: &str = "julia.ivdep";

/// Metadata on a global variable that holds the address of a constant object.
pub const CONSTANT_GLOBAL: &str = "julia.constgv";

/// The table of the types whose instances carry a small number as their tag, in place of an address.
pub const SMALL_TYPE_TABLE: &str = "jl_small_typeof";

/// Whether a file in a line table is one of Base's, which alone have relative paths. `REPL[1]` is none.
pub fn is_file_of_base(path: &str) -> bool {
    path.ends_with(".jl") && std::path::Path::new(path).is_relative()
}

//! The layout of a record's plain values on the tape: as a struct, or as a struct of arrays.
//!
//! ```text
//! side by side:    | a0 b0 | a1 b1 | a2 b2 |       one struct is pushed for each iteration
//! in columns:      | a0 a1 a2 | b0 b1 b2 |         one array, or *column*, for each value
//! ```
//!
//! Columns need the number of iterations, or *rows*, in advance. They let both sweeps access the tape with vector
//! instructions.

use crate::{
    ir::{Access, AliasClass, Builder, Value},
    llvm::Opcode::*,
};

/// More iterations than this cannot be taped, and their size must not overflow.
const MOST_ITERATIONS: i64 = 1 << 44;

struct Field {
    value: Value,
    offset: u64,
    size: u64,
}

#[derive(Default)]
pub struct Fields(Vec<Field>);

/// The number of rows for a loop whose last iteration has this index.
pub fn rows(builder: &mut Builder, last: Value) -> Value {
    let most = builder.word(MOST_ITERATIONS);
    let last = builder.intrinsic("llvm.umin", &[builder.word_type()], &[last, most])[0];
    builder.with_constant(LLVMAdd, last, 1)
}

impl Field {
    fn access(&self) -> Access {
        Access::new(AliasClass::Tape, 8).part(self.offset | self.size)
    }
}

impl Fields {
    /// The largest must come first, so that each is aligned.
    pub fn add(&mut self, value: Value, size: u64) {
        self.0.push(Field { value, offset: self.size(), size });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = Value> + '_ {
        self.0.iter().map(|field| field.value)
    }

    fn size(&self) -> u64 {
        self.0.last().map_or(0, |field| field.offset + field.size)
    }

    /// The size of the columns, as a multiple of eight.
    pub fn bytes(&self, builder: &mut Builder, rows: Value) -> Value {
        let bytes = builder.with_constant(LLVMMul, rows, self.size() as i64);
        if self.size().is_multiple_of(8) {
            return bytes;
        }
        let bytes = builder.with_constant(LLVMAdd, bytes, 7);
        builder.with_constant(LLVMAnd, bytes, -8)
    }

    /// The addresses in row `index` of the columns at `start`.
    pub fn in_columns(&self, builder: &mut Builder, start: Value, rows: Value, index: Value) -> Vec<(Value, Access)> {
        let address = |field: &Field| {
            let column = builder.with_constant(LLVMMul, rows, field.offset as i64);
            let column = builder.offset(start, column);
            let within = builder.with_constant(LLVMMul, index, field.size as i64);
            (builder.offset(column, within), field.access())
        };
        self.0.iter().map(address).collect()
    }

    /// The addresses in memory that `claim` gives for a number of bytes.
    pub fn side_by_side(
        &self,
        builder: &mut Builder,
        claim: impl FnOnce(&mut Builder, Value) -> Value,
    ) -> Vec<(Value, Access)> {
        let bytes = builder.word(self.size().next_multiple_of(8) as i64);
        let start = claim(builder, bytes);
        self.0.iter().map(|field| (builder.field(start, field.offset), field.access())).collect()
    }
}

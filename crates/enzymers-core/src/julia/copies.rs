//! The call that [copies arrays](Host::copy_arrays) to the tape. `engine/tape/copies.jl` in the package is the other half.
//!
//! The operands travel in a frame on the stack, so that the call allocates nothing:
//!
//! ```text
//! words:     address of the objects,  number read,  number written,  bytes,  a shift for each that is read
//! objects:   each Memory that is read,  each that is written
//! ```
//!
//! `bytes` goes in as the saving, and comes back as the number pushed.

use super::{JuliaHost, tape::set_frame};
use crate::{
    derive::{call_helper, tape::tape},
    ir::{Access, AliasClass, Builder, Function, Value, Values},
};

/// The index of `bytes` among the words.
const BYTES: u64 = 3;

pub fn copy_arrays(
    host: &mut JuliaHost,
    builder: &mut Builder,
    read: &[Value],
    written: &[Value],
    saved: Value,
) -> Values {
    let helper = Function::new(format!("copy_arrays_{}_{}", read.len(), written.len()));
    call_helper(host, builder, helper, &[&[saved], read, written].concat(), |host, builder, params| {
        let (access, end) = (Access::new(AliasClass::Unknown, 8), BYTES + 1 + read.len() as u64);
        let words = builder.alloca(builder.word_type().array(end), false);
        let objects = builder.alloca(builder.object_type().array(params.len() as u64 - 1), true);
        let header = [objects, builder.word(read.len() as i64), builder.word(written.len() as i64), params[0]];
        for (array, values) in [(words, &header[..]), (objects, &params[1..])] {
            for (index, &value) in (0..).zip(values) {
                let address = builder.field(array, 8 * index);
                builder.store(value, address, access);
            }
        }
        set_frame(builder, words);
        let tape = tape(builder);
        host.call(builder, "copy_arrays!", &[tape]);
        let load = |index: u64| {
            let address = builder.field(words, 8 * index);
            builder.load(builder.word_type(), address, access)
        };
        let results: Values = (BYTES..end).map(load).collect();
        builder.ret(&results);
    })
}

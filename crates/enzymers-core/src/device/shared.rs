//! Shared memory that the root declares itself.
//!
//! Each array becomes a parameter, which the analyses can follow. The entry passes the array and,
//! if it holds active floats, one more for each lane of the batch.

use rustc_hash::FxHashMap;

use crate::{
    facts::SHARED,
    ir::{Access, AliasClass, Builder, Function, Value},
    llvm::{self, IntPredicate, Module, Opcode::*},
};

pub struct SharedArray {
    pub global: llvm::Value,
    pub param: Value,
    /// Zero if the launch decides it.
    pub bytes: u64,
}

pub fn make_parameters(function: &mut Function, module: &Module) -> Vec<SharedArray> {
    let (mut arrays, mut replacements) = (Vec::<SharedArray>::new(), FxHashMap::default());
    let rest = std::mem::take(&mut function.blocks[Function::ENTRY]);
    let builder = &mut Builder::new(function, module);
    for value in builder.values.keys() {
        let place = builder.as_constant(value).and_then(|constant| module.place_of_constant(constant));
        let Some((global, offset)) = place.filter(|place| place.0.ty().address_space() == Some(SHARED)) else {
            continue;
        };
        let param = arrays.iter().find(|array| array.global == global).map(|array| array.param).unwrap_or_else(|| {
            let param = builder.function.add_param(global.ty());
            arrays.push(SharedArray { global, param, bytes: module.data_layout().size(global.global_type()) });
            param
        });
        // Julia's indices start at one, so LLVM may have made an address before the array.
        let offset = builder.word(offset);
        let address = builder.value(crate::ir::Op::Offset { in_bounds: false }, &[param, offset], global.ty());
        replacements.insert(value, builder.cast(LLVMAddrSpaceCast, address, builder.ty(value)));
    }
    function.blocks[Function::ENTRY].extend(rest);
    function.replace_values(&replacements);
    arrays
}

impl SharedArray {
    /// The name starts as the array's does, since a back end may act on that.
    pub fn add_shadow(&self, module: &Module, lane: usize) -> llvm::Value {
        let ty = module.context().int(8).array(self.bytes.next_multiple_of(8));
        module.add_global_like(self.global, &format!("{}_shadow{lane}", self.global.name()), ty)
    }

    /// Has the running thread clear all of a shadow.
    pub fn clear(&self, builder: &mut Builder, shadow: Value) {
        let (start, [body, done]) = (builder.block, [(); 2].map(|()| builder.function.add_block()));
        let (zero, end) = (builder.word(0), builder.word(self.bytes as i64));
        builder.jump(body);
        builder.block = body;
        let offset = builder.phi(builder.word_type(), &[(start, zero)]);
        let address = builder.offset(shadow, offset);
        builder.store(zero, address, Access::new(AliasClass::Unknown, 8));
        let next = builder.with_constant(LLVMAdd, offset, 8);
        builder.function.add_incoming(offset, body, next);
        let repeats = builder.compare_ints(IntPredicate::LLVMIntULT, next, end);
        builder.branch(repeats, body, done);
        builder.block = done;
    }
}

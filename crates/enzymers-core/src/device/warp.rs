//! How the lanes of a warp vote and read each other's values, on each device.

use crate::{
    facts::Target,
    ir::{Builder, Value},
    llvm::{self, Linkage, Module, Opcode::*, Position, Type},
};

/// The threads that make a shuffle together.
pub struct Warp {
    target: Target,
    /// On NVPTX, their mask.
    members: Option<Value>,
}

impl Warp {
    /// The threads that call a shuffle with these arguments.
    pub fn of_shuffle(module: &Module, arguments: &[Value]) -> Self {
        let target = Target::of(module).expect("a device");
        Self { target, members: (target == Target::Nvptx).then(|| arguments[0]) }
    }

    /// All the lanes of one of NVIDIA's warps.
    pub fn whole(builder: &mut Builder) -> Self {
        Self { target: Target::Nvptx, members: Some(builder.int(builder.context().int(32), -1)) }
    }

    /// Those of them that run in step at this point.
    pub fn active(builder: &mut Builder) -> Self {
        Self { target: Target::Nvptx, members: Some(builder.call_external(active_mask(builder.module), &[])[0]) }
    }

    pub fn members(&self) -> Value {
        self.members.expect("one of NVIDIA's warps")
    }

    pub fn lane(&self, builder: &mut Builder) -> Value {
        let int = builder.context().int(32);
        match self.target {
            Target::Nvptx => builder.call_symbol("llvm.nvvm.read.ptx.sreg.laneid", int, &[])[0],
            Target::Air => builder.call_symbol("julia.air.thread_index_in_simdgroup.i32", int, &[])[0],
            Target::Amdgcn => {
                let (all, none) = (builder.int(int, -1), builder.zero(int));
                let low = builder.call_symbol("llvm.amdgcn.mbcnt.lo", int, &[all, none])[0];
                builder.call_symbol("llvm.amdgcn.mbcnt.hi", int, &[all, low])[0]
            }
        }
    }

    /// The lanes in which the condition holds, as an `i64`.
    pub fn ballot(&self, builder: &mut Builder, condition: Value) -> Value {
        let (context, word) = (builder.context(), builder.word_type());
        let lanes = match (self.target, self.members) {
            (_, Some(members)) => {
                call_together(builder, "llvm.nvvm.vote.ballot.sync", context.int(32), &[members, condition])
            }
            (Target::Air, _) => {
                let byte = builder.resize(LLVMZExt, condition, context.int(8));
                call_together(builder, "air.simd_ballot.i64", word, &[byte])
            }
            _ => call_together(builder, "llvm.amdgcn.ballot.i64", word, &[condition]),
        };
        builder.resize(LLVMZExt, lanes, word)
    }

    /// The `i32` that another lane holds.
    pub fn read(&self, builder: &mut Builder, value: Value, lane: Value) -> Value {
        let int = builder.ty(value);
        match (self.target, self.members) {
            (_, Some(members)) => {
                let last = builder.int(int, 31);
                call_together(builder, "llvm.nvvm.shfl.sync.idx.i32", int, &[members, value, lane, last])
            }
            (Target::Air, _) => {
                let lane = builder.with_constant(LLVMAnd, lane, 31);
                let lane = builder.resize(LLVMZExt, lane, builder.context().int(16));
                call_together(builder, "air.simd_shuffle.u.i32", int, &[value, lane])
            }
            _ => {
                let address = builder.with_constant(LLVMShl, lane, 2);
                call_together(builder, "llvm.amdgcn.ds.bpermute", int, &[address, value])
            }
        }
    }
}

/// Calls a function that the threads of a warp call together.
fn call_together(builder: &mut Builder, name: &str, result: Type, args: &[Value]) -> Value {
    let value = builder.call_symbol(name, result, args)[0];
    if let Some(callee) = builder.module.function(name) {
        callee.add_flag(Position::Function, "convergent");
    }
    value
}

/// LLVM has no intrinsic for this before version 19.
fn active_mask(module: &Module) -> llvm::Function {
    let signature = Type::function(module.context().int(32), &[], false);
    let function = module.declare("enzymers_active_mask", signature);
    if function.is_declaration() {
        function.set_linkage(Linkage::LLVMInternalLinkage);
        for flag in ["alwaysinline", "convergent"] {
            function.add_flag(Position::Function, flag);
        }
        let builder = llvm::Builder::new(module.context());
        builder.move_to_end(function.append_block());
        let mask = builder.call(signature, signature.assembly("activemask.b32 $0;", "=r"), &[], &[]);
        for flag in ["convergent", "nounwind"] {
            mask.add_flag(Position::Function, flag);
        }
        builder.ret(Some(*mask));
    }
    function
}

/// Applies `shuffle` to each 32 bits of a number.
pub fn by_words(builder: &mut Builder, number: Value, mut shuffle: impl FnMut(&mut Builder, Value) -> Value) -> Value {
    let (ty, word) = (builder.ty(number), builder.context().int(32));
    let width = 8 * builder.size_of(ty) as u32;
    let integer = builder.context().int(width);
    let (bits, mut moved) = (builder.cast(LLVMBitCast, number, integer), builder.zero(integer));
    for start in (0..i64::from(width)).step_by(32) {
        let part = builder.with_constant(LLVMLShr, bits, start);
        let part = builder.resize(LLVMZExt, part, word);
        let part = shuffle(builder, part);
        let part = builder.resize(LLVMZExt, part, integer);
        let part = builder.with_constant(LLVMShl, part, start);
        moved = builder.binary(LLVMOr, moved, part);
    }
    builder.cast(LLVMBitCast, moved, ty)
}

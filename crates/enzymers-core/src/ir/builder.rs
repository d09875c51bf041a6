//! Appending instructions to a function.

use std::rc::Rc;

use super::{
    Access, AliasClass, Block, Call, Callee, Definition, Flags, Function, FunctionId, Inst, InstData, Marker, Meaning,
    Op, Value, ValueData, Values,
};
use crate::{
    facts::abi::{Symbol, offset::MEMORY_DATA, space},
    llvm::{self, ContextRef, FloatPredicate, IntPredicate, Module, Opcode, Type},
};

/// Adds instructions at the end of a block, but before its terminator.
pub struct Builder<'a> {
    pub function: &'a mut Function,
    pub module: &'a Module,
    pub block: Block,
    /// Where new instructions are said to come from.
    pub origin: Option<llvm::Instruction>,
}

impl std::ops::Deref for Builder<'_> {
    type Target = Function;

    fn deref(&self) -> &Function {
        self.function
    }
}

impl<'a> Builder<'a> {
    pub fn new(function: &'a mut Function, module: &'a Module) -> Self {
        Self { function, module, block: Function::ENTRY, origin: None }
    }

    pub fn context(&self) -> ContextRef {
        self.module.context()
    }

    pub fn word_type(&self) -> Type {
        self.context().int(64)
    }

    pub fn object_type(&self) -> Type {
        self.context().pointer(space::OBJECT)
    }

    pub fn size_of(&self, ty: Type) -> u64 {
        self.module.data_layout().store_size(ty)
    }

    /// Builds in another block for a while.
    pub fn within<T>(&mut self, block: Block, build: impl FnOnce(&mut Self) -> T) -> T {
        let previous = std::mem::replace(&mut self.block, block);
        let result = build(self);
        self.block = previous;
        result
    }

    /// Puts an instruction that is in no block here.
    pub fn place(&mut self, inst: Inst) {
        let function = &mut *self.function;
        function[inst].block = self.block;
        let position = match function[inst].op {
            Op::Phi(_) => function.phi_count(self.block),
            Op::Alloca { .. } => 0,
            _ => function.blocks[self.block].len() - usize::from(function.terminator(self.block).is_some()),
        };
        function.blocks[self.block].insert(position, inst);
    }

    pub fn inst(&mut self, op: Op, args: &[Value], result_types: &[Type]) -> Inst {
        let inst = self.function.insts.next_key();
        let definition = Definition::Result(inst);
        let results = result_types.iter().map(|&ty| self.function.values.push(ValueData { ty, definition })).collect();
        let block = if matches!(op, Op::Alloca { .. }) { Function::ENTRY } else { self.block };
        self.function.insts.push(InstData { op, args: args.into(), results, block, origin: self.origin });
        self.within(block, |builder| builder.place(inst));
        inst
    }

    pub fn value(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        let inst = self.inst(op, args, &[ty]);
        self[inst].result()
    }

    /// Repeats an instruction of `source` with other arguments.
    pub fn copy(&mut self, source: &Function, inst: Inst, args: &[Value]) -> Values {
        let types: Vec<Type> = source[inst].results.iter().map(|&result| source.ty(result)).collect();
        self.origin = source[inst].origin;
        let copy = self.inst(source[inst].op.clone(), args, &types);
        self[copy].results.clone()
    }

    pub fn zero(&mut self, ty: Type) -> Value {
        self.function.constant(ty.zero())
    }

    pub fn int(&mut self, ty: Type, value: i64) -> Value {
        self.function.constant(ty.const_int(value))
    }

    pub fn word(&mut self, value: i64) -> Value {
        self.int(self.word_type(), value)
    }

    pub fn float(&mut self, ty: Type, value: f64) -> Value {
        self.function.constant(ty.const_float(value))
    }

    pub fn binary(&mut self, opcode: Opcode, left: Value, right: Value) -> Value {
        self.flagged(opcode, Flags::default(), left, right)
    }

    pub fn flagged(&mut self, opcode: Opcode, flags: Flags, left: Value, right: Value) -> Value {
        self.value(Op::Binary(opcode, flags), &[left, right], self.ty(left))
    }

    /// An integer operation with a constant on the right.
    pub fn with_constant(&mut self, opcode: Opcode, left: Value, right: i64) -> Value {
        let right = self.int(self.ty(left), right);
        self.binary(opcode, left, right)
    }

    pub fn negate(&mut self, value: Value) -> Value {
        self.value(Op::Negate(Flags::default()), &[value], self.ty(value))
    }

    pub fn compare_ints(&mut self, predicate: IntPredicate, left: Value, right: Value) -> Value {
        self.value(Op::CompareInts(predicate), &[left, right], self.ty(left).with_scalar(self.context().int(1)))
    }

    pub fn compare_floats(&mut self, predicate: FloatPredicate, left: Value, right: Value) -> Value {
        let ty = self.ty(left).with_scalar(self.context().int(1));
        self.value(Op::CompareFloats(predicate, Flags::default()), &[left, right], ty)
    }

    pub fn is_zero(&mut self, value: Value) -> Value {
        let zero = self.zero(self.ty(value));
        if self.ty(value).is_float() {
            self.compare_floats(FloatPredicate::LLVMRealOEQ, value, zero)
        } else {
            self.compare_ints(IntPredicate::LLVMIntEQ, value, zero)
        }
    }

    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        self.value(Op::Select(Flags::default()), &[condition, then, otherwise], self.ty(then))
    }

    pub fn cast(&mut self, opcode: Opcode, value: Value, ty: Type) -> Value {
        if self.ty(value) == ty { value } else { self.value(Op::Cast(opcode), &[value], ty) }
    }

    /// Truncates an integer, or widens it with `extension`.
    pub fn resize(&mut self, extension: Opcode, value: Value, ty: Type) -> Value {
        let narrows = self.ty(value).scalar().int_width() > ty.scalar().int_width();
        self.cast(if narrows { Opcode::LLVMTrunc } else { extension }, value, ty)
    }

    pub fn in_space(&mut self, pointer: Value, address_space: u32) -> Value {
        self.cast(Opcode::LLVMAddrSpaceCast, pointer, self.context().pointer(address_space))
    }

    pub fn offset(&mut self, pointer: Value, bytes: Value) -> Value {
        self.value(Op::Offset { in_bounds: true }, &[pointer, bytes], self.ty(pointer))
    }

    /// The address of a field, given an object or an address.
    pub fn field(&mut self, pointer: Value, offset: u64) -> Value {
        let pointer = if self.is_object(pointer) { self.in_space(pointer, space::INTERIOR) } else { pointer };
        if offset == 0 {
            return pointer;
        }
        let bytes = self.word(offset as i64);
        self.offset(pointer, bytes)
    }

    pub fn extract_lane(&mut self, vector: Value, lane: u32) -> Value {
        let index = self.word(lane.into());
        self.value(Op::ExtractElement, &[vector, index], self.ty(vector).element())
    }

    pub fn insert_lane(&mut self, vector: Value, element: Value, lane: u32) -> Value {
        let index = self.word(lane.into());
        self.value(Op::InsertElement, &[vector, element, index], self.ty(vector))
    }

    /// The lanes that `mask` chooses, counting through `left` and then through `right`.
    pub fn shuffle(&mut self, left: Value, right: Value, mask: Vec<i32>) -> Value {
        let ty = self.ty(left).scalar().vector(mask.len() as u32);
        self.value(Op::Shuffle(mask), &[left, right], ty)
    }

    /// A vector with `scalar` in each of its lanes.
    pub fn splat(&mut self, scalar: Value, lanes: u32) -> Value {
        if let Some(constant) = self.as_constant(scalar) {
            return self.function.constant(llvm::Value::const_vector(&vec![constant; lanes as usize]));
        }
        let zeros = self.zero(self.ty(scalar).vector(lanes));
        let first = self.insert_lane(zeros, scalar, 0);
        self.shuffle(first, zeros, vec![0; lanes as usize])
    }

    pub fn alloca(&mut self, ty: Type, zeroed: bool) -> Value {
        let alignment = self.module.data_layout().alignment(ty).max(8);
        self.value(Op::Alloca { ty, count: 1, alignment, zeroed }, &[], self.context().pointer(space::RAW))
    }

    pub fn load(&mut self, ty: Type, address: Value, access: Access) -> Value {
        self.value(Op::Load(access), &[address], ty)
    }

    pub fn store(&mut self, value: Value, address: Value, access: Access) {
        self.inst(Op::Store(access), &[value, address], &[]);
    }

    pub fn phi(&mut self, ty: Type, incoming: &[(Block, Value)]) -> Value {
        let (blocks, values): (Vec<Block>, Vec<Value>) = incoming.iter().copied().unzip();
        self.value(Op::Phi(blocks), &values, ty)
    }

    pub fn call(&mut self, callee: FunctionId, args: &[Value], result_types: &[Type]) -> Values {
        let call = Call::new(Callee::Defined(callee), Meaning::Defined);
        let inst = self.inst(Op::Call(Rc::new(call)), args, result_types);
        self[inst].results.clone()
    }

    pub fn call_external(&mut self, callee: llvm::Function, args: &[Value]) -> Values {
        let call = Call::new(Callee::External(callee), Meaning::of(callee));
        let leaves = self.module.data_layout().leaves(callee.signature().result());
        let types: Vec<Type> = leaves.into_iter().map(|leaf| leaf.1).collect();
        let inst = self.inst(Op::Call(Rc::new(call)), args, &types);
        self[inst].results.clone()
    }

    pub fn call_runtime(&mut self, symbol: Symbol, result: Type, args: &[Value]) -> Values {
        self.call_symbol(symbol.name(), result, args)
    }

    /// Calls a function by its name, declaring it if needed.
    pub fn call_symbol(&mut self, name: &str, result: Type, args: &[Value]) -> Values {
        let parameters: Vec<Type> = args.iter().map(|&arg| self.ty(arg)).collect();
        self.call_external(self.module.declare(name, Type::function(result, &parameters, false)), args)
    }

    /// Calls an entry point of Julia's run time that takes a function and a list of boxed arguments.
    pub fn call_boxed(&mut self, entry: Symbol, function: Value, args: &[Value]) -> Value {
        let (object, raw) = (self.object_type(), self.context().pointer(space::RAW));
        let entry =
            self.module.declare(entry.name(), Type::function(object, &[object, raw, self.context().int(32)], false));
        let trampoline = self.module.declare(Symbol::CallBoxed.name(), Type::function(object, &[raw, object], true));
        let mut all = vec![self.function.constant(*entry), function];
        all.extend(args.iter().map(|&arg| self.in_space(arg, space::OBJECT)));
        self.call_external(trampoline, &all)[0]
    }

    /// Makes the call that defines `result` a [guarded](Call::guarded) one.
    pub fn guard(&mut self, result: Value) {
        if let Some(inst) = self.defining_inst(result)
            && let Op::Call(call) = &mut self.function[inst].op
        {
            Rc::make_mut(call).guarded = true;
        }
    }

    /// Calls one of LLVM's intrinsics, which must exist.
    pub fn intrinsic(&mut self, name: &str, overloads: &[Type], args: &[Value]) -> Values {
        self.call_external(self.module.intrinsic(name, overloads).expect("an intrinsic of LLVM"), args)
    }

    pub fn marker(&mut self, marker: Marker, result: Type, args: &[Value]) -> Values {
        let parameters: Vec<Type> = args.iter().map(|&arg| self.ty(arg)).collect();
        self.call_external(marker.declare(self.module, result, &parameters), args)
    }

    /// `value` without its derivative.
    pub fn cut(&mut self, value: Value) -> Value {
        let has_none = !self.ty(value).is_float() || self.as_constant(value).is_some();
        if has_none { value } else { self.marker(Marker::Cut, self.ty(value), &[value])[0] }
    }

    /// `value` with the derivative of `surrogate`.
    pub fn graft(&mut self, value: Value, surrogate: Value) -> Value {
        self.marker(Marker::Graft, self.ty(value), &[value, surrogate])[0]
    }

    pub fn magnitude(&mut self, value: Value) -> Value {
        self.intrinsic("llvm.fabs", &[self.ty(value)], &[value])[0]
    }

    /// Sets `bytes` bytes to zero.
    pub fn clear(&mut self, address: Value, bytes: Value, volatile: bool) {
        let (zero, volatile) = (self.zero(self.context().int(8)), self.int(self.context().int(1), volatile.into()));
        self.intrinsic("llvm.memset", &[self.ty(address), self.ty(bytes)], &[address, zero, bytes, volatile]);
    }

    /// Zeroes `bytes` bytes of the elements of a `Memory` that has just been allocated, and has no length yet.
    pub fn clear_new_memory(&mut self, memory: Value, bytes: Value) {
        let (start, length, address) = (self.field(memory, 0), self.word(0), self.field(memory, MEMORY_DATA));
        self.store(length, start, Access { volatile: true, ..Access::new(AliasClass::Unknown, 8) });
        let elements = self.load(self.context().pointer(space::RAW), address, Access::new(AliasClass::MemoryHeader, 8));
        self.clear(elements, bytes, false);
    }

    /// Copies `bytes` bytes, which may overlap.
    pub fn move_bytes(&mut self, destination: Value, source: Value, bytes: Value) {
        let (overloads, volatile) =
            ([destination, source, bytes].map(|arg| self.ty(arg)), self.zero(self.context().int(1)));
        self.intrinsic("llvm.memmove", &overloads, &[destination, source, bytes, volatile]);
    }

    /// Keeps objects alive until [`Self::end_preserve`] is given the result.
    pub fn preserve(&mut self, objects: &[Value]) -> Value {
        let signature = Type::function(self.context().token(), &[], true);
        self.call_external(self.module.declare(Symbol::BeginPreserve.name(), signature), objects)[0]
    }

    pub fn end_preserve(&mut self, token: Value) {
        self.call_runtime(Symbol::EndPreserve, self.context().void(), &[token]);
    }

    pub fn jump(&mut self, target: Block) {
        self.inst(Op::Jump { target: [target], simd: false }, &[], &[]);
    }

    pub fn branch(&mut self, condition: Value, then: Block, otherwise: Block) {
        self.inst(Op::Branch { targets: [then, otherwise], simd: false }, &[condition], &[]);
    }

    /// Goes to the target whose position is `selector`.
    pub fn dispatch(&mut self, selector: Value, targets: &[Block]) {
        let mut args = vec![selector];
        args.extend((1..targets.len()).map(|position| self.int(self.ty(selector), position as i64)));
        self.inst(Op::Switch(targets.to_vec()), &args, &[]);
    }

    pub fn ret(&mut self, results: &[Value]) {
        self.function.result_types = results.iter().map(|&result| self.ty(result)).collect();
        self.inst(Op::Return, results, &[]);
    }

    /// Continues in a new block after running `build` if the condition holds.
    pub fn when(&mut self, condition: Value, build: impl FnOnce(&mut Self)) {
        let (then, rest) = (self.function.add_block(), self.function.add_block());
        self.branch(condition, then, rest);
        self.block = then;
        build(self);
        self.jump(rest);
        self.block = rest;
    }
}

//! Reading and editing instructions. A method for one kind of instruction says which.

use llvm_sys::LLVMTailCallKind as TailKind;

use super::{Block, Bundle, FloatPredicate, Function, IntPredicate, Opcode, Ordering, Type, Value, borrowed_text};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Instruction(pub(super) Value);

impl std::ops::Deref for Instruction {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Instruction {
    pub fn opcode(self) -> Opcode {
        ffi!(LLVMGetInstructionOpcode(self.0.0))
    }

    pub fn block(self) -> Block {
        Block(ffi!(LLVMGetInstructionParent(self.0.0)))
    }

    /// Erases an instruction that has no uses.
    pub fn erase(self) {
        ffi!(LLVMInstructionEraseFromParent(self.0.0));
    }

    /// The targets of a terminator.
    pub fn successors(self) -> Vec<Block> {
        (0..ffi!(LLVMGetNumSuccessors(self.0.0))).map(|index| Block(ffi!(LLVMGetSuccessor(self.0.0, index)))).collect()
    }

    /// The edges of a phi.
    pub fn incoming(self) -> Vec<(Value, Block)> {
        (0..ffi!(LLVMCountIncoming(self.0.0)))
            .map(|index| (self.operand(index), Block(ffi!(LLVMGetIncomingBlock(self.0.0, index)))))
            .collect()
    }

    pub fn add_incoming(self, mut value: Value, mut block: Block) {
        ffi!(LLVMAddIncoming(self.0.0, &mut value.0, &mut block.0, 1));
    }

    pub fn int_predicate(self) -> IntPredicate {
        ffi!(LLVMGetICmpPredicate(self.0.0))
    }

    pub fn float_predicate(self) -> FloatPredicate {
        ffi!(LLVMGetFCmpPredicate(self.0.0))
    }

    /// The path of an `extractvalue` or an `insertvalue`.
    pub fn indices(self) -> Vec<u32> {
        let (start, count) = (ffi!(LLVMGetIndices(self.0.0)), ffi!(LLVMGetNumIndices(self.0.0)));
        // SAFETY: the instruction owns `count` indices, and always has at least one.
        unsafe { std::slice::from_raw_parts(start, count as usize) }.to_vec()
    }

    /// The mask of a `shufflevector`; undefined lanes are negative.
    pub fn shuffle_mask(self) -> Vec<i32> {
        (0..ffi!(LLVMGetNumMaskElements(self.0.0))).map(|lane| ffi!(LLVMGetMaskValue(self.0.0, lane))).collect()
    }

    /// The type of an `alloca`.
    pub fn allocated_type(self) -> Type {
        Type(ffi!(LLVMGetAllocatedType(self.0.0)))
    }

    /// Of a `getelementptr`.
    pub fn is_in_bounds(self) -> bool {
        ffi!(LLVMIsInBounds(self.0.0)) != 0
    }

    /// Of a load, a store or an `alloca`.
    pub fn alignment(self) -> u32 {
        // LLVM's largest alignment does not fit the C API, which gives zero.
        Some(ffi!(LLVMGetAlignment(self.0.0))).filter(|&bytes| bytes > 0).unwrap_or(1 << 31)
    }

    pub fn set_alignment(self, alignment: u32) {
        ffi!(LLVMSetAlignment(self.0.0, alignment.max(1)));
    }

    /// Of a load or a store.
    pub fn ordering(self) -> Ordering {
        ffi!(LLVMGetOrdering(self.0.0))
    }

    pub fn set_ordering(self, ordering: Ordering) {
        ffi!(LLVMSetOrdering(self.0.0, ordering));
    }

    /// Of an `atomicrmw`: whether it subtracts a float, or `None` if it does not add one either.
    pub fn subtracts_float(self) -> Option<bool> {
        use llvm_sys::LLVMAtomicRMWBinOp::*;
        match ffi!(LLVMGetAtomicRMWBinOp(self.0.0)) {
            LLVMAtomicRMWBinOpFAdd => Some(false),
            LLVMAtomicRMWBinOpFSub => Some(true),
            _ => None,
        }
    }

    pub fn is_volatile(self) -> bool {
        ffi!(LLVMGetVolatile(self.0.0)) != 0
    }

    pub fn set_volatile(self, volatile: bool) {
        ffi!(LLVMSetVolatile(self.0.0, volatile.into()));
    }

    /// Zero for instructions that cannot have any.
    pub fn fast_math_flags(self) -> u32 {
        if self.takes_fast_math_flags() { ffi!(LLVMGetFastMathFlags(self.0.0)) } else { 0 }
    }

    /// Does nothing to instructions that cannot have any.
    pub fn set_fast_math_flags(self, flags: u32) {
        if self.takes_fast_math_flags() {
            ffi!(LLVMSetFastMathFlags(self.0.0, flags));
        }
    }

    fn takes_fast_math_flags(self) -> bool {
        ffi!(LLVMCanValueUseFastMathFlags(self.0.0)) != 0
    }

    /// The `nsw` and `nuw` flags of an `add`, `sub`, `mul` or `shl`.
    pub fn no_wrap(self) -> (bool, bool) {
        (ffi!(LLVMGetNSW(self.0.0)) != 0, ffi!(LLVMGetNUW(self.0.0)) != 0)
    }

    pub fn set_no_wrap(self, signed: bool, unsigned: bool) {
        ffi!(LLVMSetNSW(self.0.0, signed.into()));
        ffi!(LLVMSetNUW(self.0.0, unsigned.into()));
    }

    /// Of a division or a right shift.
    pub fn is_exact(self) -> bool {
        ffi!(LLVMGetExact(self.0.0)) != 0
    }

    pub fn set_exact(self) {
        ffi!(LLVMSetExact(self.0.0, 1));
    }

    /// Of an `or`.
    pub fn is_disjoint(self) -> bool {
        ffi!(LLVMGetIsDisjoint(self.0.0)) != 0
    }

    pub fn following(self) -> Option<Instruction> {
        Value::nullable(ffi!(LLVMGetNextInstruction(self.0.0))).map(Instruction)
    }
}

/// Methods of calls.
impl Instruction {
    pub fn is_call(self) -> bool {
        self.opcode() == Opcode::LLVMCall
    }

    pub fn callee(self) -> Value {
        Value(ffi!(LLVMGetCalledValue(self.0.0)))
    }

    /// The callee, if this is a direct call.
    pub fn called_function(self) -> Option<Function> {
        self.is_call().then(|| self.callee().as_function())?
    }

    pub fn call_signature(self) -> Type {
        Type(ffi!(LLVMGetCalledFunctionType(self.0.0)))
    }

    pub fn arguments(self) -> Vec<Value> {
        (0..ffi!(LLVMGetNumArgOperands(self.0.0))).map(|index| self.operand(index)).collect()
    }

    pub fn calling_convention(self) -> u32 {
        ffi!(LLVMGetInstructionCallConv(self.0.0))
    }

    pub fn set_calling_convention(self, convention: u32) {
        ffi!(LLVMSetInstructionCallConv(self.0.0, convention));
    }

    pub fn bundles(self) -> Vec<Bundle> {
        let read = |index| {
            let bundle = ffi!(LLVMGetOperandBundleAtIndex(self.0.0, index));
            let mut length = 0;
            let tag = ffi!(LLVMGetOperandBundleTag(bundle, &mut length));
            let tag = borrowed_text(tag, length);
            let operands = (0..ffi!(LLVMGetNumOperandBundleArgs(bundle)))
                .map(|operand| Value(ffi!(LLVMGetOperandBundleArgAtIndex(bundle, operand))))
                .collect();
            ffi!(LLVMDisposeOperandBundle(bundle));
            Bundle { tag, operands }
        };
        (0..ffi!(LLVMGetNumOperandBundles(self.0.0))).map(read).collect()
    }

    /// Whether this is a `call`, an `invoke` or a `callbr`.
    pub fn is_call_site(self) -> bool {
        matches!(self.opcode(), Opcode::LLVMCall | Opcode::LLVMInvoke | Opcode::LLVMCallBr)
    }

    pub fn is_must_tail_call(self) -> bool {
        self.is_call() && ffi!(LLVMGetTailCallKind(self.0.0)) == TailKind::LLVMTailCallKindMustTail
    }

    /// Copies `tail` or `notail` between calls. `tail` promises that no argument is on the caller's stack.
    pub fn copy_tail_marker(self, original: Instruction, passes_stack: bool) {
        let kind = ffi!(LLVMGetTailCallKind(original.0.0));
        if !passes_stack || kind == TailKind::LLVMTailCallKindNoTail {
            ffi!(LLVMSetTailCallKind(self.0.0, kind));
        }
    }
}

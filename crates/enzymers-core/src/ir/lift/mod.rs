//! Lifting: translates LLVM's IR into the core's, for the root and all functions with a body that it reaches.
//!
//! Aggregates are scalarised into their *leaves*, a `getelementptr` becomes byte offsets, and each call gets its
//! [`Meaning`](super::Meaning). Each new instruction remembers the LLVM instruction that it comes from.
//!
//! ```text
//! %s = call { double, i64 } @g()                v0, v1 = call f1
//! %i = extractvalue { double, i64 } %s, 1  =>   v2 = mul v1, 8
//! %p = getelementptr double, ptr %x, i64 %i     v3 = offset x, v2
//! ```

mod aggregates;
mod memory;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Block, Builder, Call, Callee, Flags, Function, FunctionId, Marker, Meaning, Op, Program, Value, Values,
    meaning::bound_name,
};
use crate::{
    Error,
    facts::{
        self,
        abi::{self, Symbol, space},
    },
    ir::reverse_postorder,
    llvm::{self, DataLayout, Module, Opcode::*, Position, Type},
};

/// Lifts `root` and the functions that it calls. The root is the program's first function.
pub fn lift(module: &Module, root: llvm::Function) -> Result<Program, Error> {
    let mut program = Program::new();
    let mut found = Found::default();
    found.id(root);
    while let Some(&origin) = found.order.get(program.len()) {
        let mut function = Function::new(origin.name());
        function.origin = Some(origin);
        let builder = Builder::new(&mut function, module);
        let (values, blocks, leaf_starts, inactive_addresses) = Default::default();
        let layout = module.data_layout();
        Lifter { builder, layout, found: &mut found, values, blocks, leaf_starts, inactive_addresses }.run(origin)?;
        program.push(function);
    }
    Ok(program)
}

#[derive(Default)]
struct Found {
    order: Vec<llvm::Function>,
    ids: FxHashMap<llvm::Function, FunctionId>,
}

impl Found {
    fn id(&mut self, function: llvm::Function) -> FunctionId {
        *self.ids.entry(function).or_insert_with(|| {
            self.order.push(function);
            FunctionId::from_u32(self.order.len() as u32 - 1)
        })
    }
}

/// Whether the loop of this back edge is under `@simd`.
fn is_simd(branch: llvm::Instruction) -> bool {
    let Some(node) = branch.metadata("llvm.loop") else { return false };
    (1..).map_while(|index| node.operand(index)).any(|hint| hint.text().as_deref() == Some(abi::SIMD_LOOP))
}

fn flags(instruction: llvm::Instruction) -> Flags {
    let mut flags = Flags::fast(instruction.fast_math_flags());
    match instruction.opcode() {
        LLVMAdd | LLVMSub | LLVMMul | LLVMShl => (flags.no_signed_wrap, flags.no_unsigned_wrap) = instruction.no_wrap(),
        LLVMUDiv | LLVMSDiv | LLVMLShr | LLVMAShr => flags.exact = instruction.is_exact(),
        _ => {}
    }
    flags
}

struct Lifter<'a> {
    builder: Builder<'a>,
    layout: DataLayout,
    found: &'a mut Found,
    values: FxHashMap<llvm::Value, Values>,
    blocks: FxHashMap<llvm::Block, Block>,
    /// For an aggregate type, where each member starts among its leaves.
    leaf_starts: FxHashMap<Type, Vec<usize>>,
    /// The instructions that compute an address in an inactive global variable.
    inactive_addresses: FxHashSet<llvm::Value>,
}

impl Lifter<'_> {
    fn run(mut self, origin: llvm::Function) -> Result<(), Error> {
        self.builder.function.result_types = self.leaf_types(origin.signature().result());
        for (index, parameter) in origin.parameters().into_iter().enumerate() {
            let types = self.leaf_types(parameter.ty());
            let mut leaves: Values = types.into_iter().map(|ty| self.builder.function.add_param(ty)).collect();
            if origin.has_attribute(Position::Parameter(index), abi::TASK_STATE_PARAMETER)
                && parameter.ty().address_space() == Some(space::RAW)
            {
                leaves[0] = self.builder.value(Op::TaskState, &[], parameter.ty());
            }
            self.values.insert(parameter, leaves);
        }
        let order = reverse_postorder(origin.blocks()[0], |block| {
            block.terminator().map(|last| last.successors()).unwrap_or_default()
        });
        for (position, &block) in order.iter().enumerate() {
            self.blocks.insert(block, if position == 0 { Function::ENTRY } else { self.builder.function.add_block() });
        }
        let mut phis = Vec::new();
        for block in order {
            self.builder.block = self.blocks[&block];
            for instruction in block.instructions() {
                self.builder.origin = Some(instruction);
                let mut results = self.instruction(instruction)?;
                if instruction.opcode() != LLVMPHI && self.is_inactive(instruction) {
                    for result in &mut results {
                        *result = self.unless_inactive(instruction, *result);
                    }
                }
                self.values.insert(*instruction, results);
                match instruction.opcode() {
                    LLVMPHI => phis.push(instruction),
                    LLVMGetElementPtr | LLVMAddrSpaceCast if self.is_inactive_address(instruction.operand(0)) => {
                        self.inactive_addresses.insert(*instruction);
                    }
                    _ => {}
                }
            }
        }
        for phi in phis {
            self.connect(phi);
        }
        Ok(())
    }

    fn connect(&mut self, phi: llvm::Instruction) {
        let mut seen = FxHashSet::default();
        for (value, block) in phi.incoming() {
            if let Some(&predecessor) = self.blocks.get(&block).filter(|_| seen.insert(block)) {
                for (leaf, incoming) in self.leaves(*phi).into_iter().zip(self.leaves(value)) {
                    (self.builder.block, self.builder.origin) = (predecessor, Some(phi));
                    let incoming = self.unless_inactive(phi, incoming);
                    self.builder.function.add_incoming(leaf, predecessor, incoming);
                }
            }
        }
    }

    /// Cuts the derivative of a float that an inactive instruction makes or stores, or that is in an
    /// inactive global variable.
    fn unless_inactive(&mut self, instruction: llvm::Instruction, value: Value) -> Value {
        let ty = self.builder.ty(value);
        let is_cut = ty.is_float() && self.is_inactive(instruction);
        if is_cut { self.builder.marker(Marker::Cut, ty, &[value])[0] } else { value }
    }

    fn is_inactive(&self, instruction: llvm::Instruction) -> bool {
        match instruction.opcode() {
            _ if instruction.metadata(facts::INACTIVE).is_some() => true,
            LLVMLoad => self.is_inactive_address(instruction.operand(0)),
            LLVMStore => self.is_inactive_address(instruction.operand(1)),
            _ => false,
        }
    }

    fn is_inactive_address(&self, mut address: llvm::Value) -> bool {
        while matches!(address.expression_opcode(), Some(LLVMGetElementPtr | LLVMAddrSpaceCast)) {
            address = address.operand(0);
        }
        self.inactive_addresses.contains(&address)
            || address.is_global_variable() && self.builder.module.global_has_metadata(address, facts::INACTIVE)
    }

    fn emit(&mut self, op: Op, args: &[Value], ty: Type) -> Values {
        let inst = self.builder.inst(op, args, &self.leaf_types(ty));
        self.builder[inst].results.clone()
    }

    fn unsupported(&self, instruction: llvm::Instruction, what: &str) -> Error {
        let frames = instruction.location().map(llvm::Metadata::frames).unwrap_or_default();
        Error::Unsupported { what: format!("{what} in {}", self.builder.source_name()), frames }
    }

    fn instruction(&mut self, instruction: llvm::Instruction) -> Result<Values, Error> {
        let (opcode, ty) = (instruction.opcode(), instruction.ty());
        let op = match opcode {
            LLVMOr if instruction.is_disjoint() => {
                Op::Binary(LLVMAdd, Flags { no_signed_wrap: true, no_unsigned_wrap: true, ..Flags::default() })
            }
            LLVMAdd | LLVMSub | LLVMMul | LLVMUDiv | LLVMSDiv | LLVMURem | LLVMSRem | LLVMShl | LLVMLShr | LLVMAShr
            | LLVMAnd | LLVMOr | LLVMXor | LLVMFAdd | LLVMFSub | LLVMFMul | LLVMFDiv | LLVMFRem => {
                Op::Binary(opcode, flags(instruction))
            }
            LLVMFNeg => Op::Negate(flags(instruction)),
            LLVMICmp => Op::CompareInts(instruction.int_predicate()),
            LLVMFCmp => Op::CompareFloats(instruction.float_predicate(), flags(instruction)),
            LLVMBitCast if instruction.operand(0).ty() == ty => return Ok(self.leaves(instruction.operand(0))),
            LLVMTrunc | LLVMZExt | LLVMSExt | LLVMFPToUI | LLVMFPToSI | LLVMUIToFP | LLVMSIToFP | LLVMFPTrunc
            | LLVMFPExt | LLVMPtrToInt | LLVMIntToPtr | LLVMBitCast | LLVMAddrSpaceCast => Op::Cast(opcode),
            LLVMExtractElement => Op::ExtractElement,
            LLVMInsertElement => Op::InsertElement,
            LLVMShuffleVector => Op::Shuffle(instruction.shuffle_mask()),
            LLVMAtomicRMW if instruction.subtracts_float().is_some() && instruction.users().is_empty() => {
                return Ok(self.atomic_add(instruction));
            }
            LLVMFence | LLVMAtomicRMW | LLVMAtomicCmpXchg => Op::Opaque(opcode),
            LLVMRet => Op::Return,
            LLVMUnreachable => Op::Unreachable,
            LLVMPHI | LLVMSelect | LLVMFreeze => return Ok(self.by_leaf(instruction)),
            LLVMExtractValue => return Ok(self.extract(instruction)),
            LLVMInsertValue => return Ok(self.insert(instruction)),
            LLVMLoad | LLVMStore => return Ok(self.access(instruction)),
            LLVMBr | LLVMSwitch => return Ok(self.branch(instruction)),
            LLVMGetElementPtr if ty.is_pointer() => return Ok([self.address(instruction)].into_iter().collect()),
            LLVMAlloca => return self.alloca(instruction),
            LLVMCall => return self.call(instruction),
            _ => return Err(self.unsupported(instruction, &format!("the LLVM instruction {opcode:?}"))),
        };
        let args = self.all_leaves(instruction.operands());
        Ok(self.emit(op, &args, ty))
    }

    fn branch(&mut self, instruction: llvm::Instruction) -> Values {
        let targets: Vec<Block> = instruction.successors().iter().map(|target| self.blocks[target]).collect();
        let simd = is_simd(instruction);
        let (op, operands) = match (instruction.opcode(), &targets[..]) {
            (LLVMSwitch, _) => (Op::Switch(targets), instruction.operands().into_iter().step_by(2).collect()),
            (_, &[then, otherwise]) if then != otherwise => {
                (Op::Branch { targets: [then, otherwise], simd }, vec![instruction.operand(0)])
            }
            _ => (Op::Jump { target: [targets[0]], simd }, Vec::new()),
        };
        let args = self.all_leaves(operands);
        self.emit(op, &args, instruction.ty())
    }

    fn call(&mut self, instruction: llvm::Instruction) -> Result<Values, Error> {
        let direct = instruction.called_function();
        let name = direct.map(|callee| callee.name()).unwrap_or_default();
        if ["llvm.dbg.", "llvm.lifetime.", "llvm.experimental.noalias"].iter().any(|hint| name.starts_with(hint)) {
            return Ok(Values::new());
        }
        if Symbol::TaskState.is(&name) {
            return Ok(self.emit(Op::TaskState, &[], self.builder.context().pointer(space::RAW)));
        }
        let arguments = instruction.arguments();
        if arguments.iter().any(|argument| argument.ty().kind() == llvm::TypeKind::LLVMMetadataTypeKind) {
            return Err(self.unsupported(instruction, &format!("a call of {name}")));
        }
        if instruction.metadata(facts::INACTIVE).is_some() {
            instruction.set_attribute_text(Position::Function, facts::INACTIVE, "");
        }
        let is_lifted = |callee: &llvm::Function| {
            let has_rule =
                instruction.has_attribute(Position::Function, facts::INACTIVE) || Meaning::of_marks(*callee).is_some();
            let plain_call = callee.signature() == instruction.call_signature() && !callee.signature().is_variadic();
            !callee.is_declaration() && plain_call && !has_rule
        };
        let mut args = self.all_leaves(arguments);
        let roots = instruction.bundles().into_iter().filter(|bundle| bundle.tag == abi::ROOTS_BUNDLE);
        let roots = self.all_leaves(roots.flat_map(|bundle| bundle.operands).collect());
        args.extend(roots.iter().copied());
        let (callee, meaning) = match direct {
            Some(callee) if is_lifted(&callee) => (Callee::Defined(self.found.id(callee)), Meaning::Defined),
            Some(callee) => (Callee::External(callee), Meaning::of_call(instruction)),
            None => match (Meaning::of_call(instruction), bound_name(instruction.callee())) {
                // These are repeated for shadows with other arguments, which is simpler for a direct call.
                (meaning @ (Meaning::BoxFloat | Meaning::Acquire(_) | Meaning::Release(_)), Some(name)) => {
                    (Callee::External(self.builder.module.declare(&name, instruction.call_signature())), meaning)
                }
                (meaning, _) => {
                    args.push(self.leaves(instruction.callee())[0]);
                    (Callee::Indirect, meaning)
                }
            },
        };
        let call = Call {
            callee,
            meaning,
            template: Some(instruction),
            roots: roots.len(),
            guarded: instruction.has_attribute(Position::Function, Call::GUARDED),
        };
        Ok(self.emit(Op::Call(Rc::new(call)), &args, instruction.ty()))
    }
}

//! From LLVM's IR to the core's.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Access, Block, Builder, Call, Callee, Flags, Function, FunctionId, Marker, Meaning, Op, Program, Value, Values,
    space,
};
use crate::{
    Error,
    analysis::reverse_postorder,
    facts,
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
    (1..).map_while(|index| node.operand(index)).any(|hint| hint.text().as_deref() == Some("julia.simdloop"))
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
            if origin.has_attribute(Position::Parameter(index), "swiftself") {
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
                    results.iter_mut().for_each(|result| *result = self.unless_inactive(instruction, *result));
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
        phis.into_iter().for_each(|phi| self.connect(phi));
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

    fn leaf_types(&self, ty: Type) -> Vec<Type> {
        self.layout.leaves(ty).into_iter().map(|leaf| leaf.1).collect()
    }

    fn leaves(&mut self, value: llvm::Value) -> Values {
        if let Some(leaves) = self.values.get(&value) {
            return leaves.clone();
        }
        let ty = value.ty();
        if ty.is_aggregate() {
            let member = |(index, ty): (u32, Type)| value.member(index).unwrap_or_else(|| ty.undef());
            return (0..).zip(ty.members()).flat_map(|entry| self.leaves(member(entry))).collect();
        }
        let function = &mut self.builder.function;
        [if value.is_undefined() { function.placeholder(ty) } else { function.constant(value) }].into_iter().collect()
    }

    fn all_leaves(&mut self, values: Vec<llvm::Value>) -> Values {
        values.into_iter().flat_map(|value| self.leaves(value)).collect()
    }

    fn emit(&mut self, op: Op, args: &[Value], ty: Type) -> Values {
        let inst = self.builder.inst(op, args, &self.leaf_types(ty));
        self.builder[inst].results.clone()
    }

    /// Where the member at `path` starts among the leaves of an aggregate.
    fn first_leaf(&mut self, mut ty: Type, path: &[u32]) -> usize {
        let mut position = 0;
        for &index in path {
            let counts = || ty.members().into_iter().map(|member| self.layout.leaves(member).len());
            let starts = || counts().scan(0, |next, count| Some(std::mem::replace(next, *next + count))).collect();
            position += self.leaf_starts.entry(ty).or_insert_with(starts)[index as usize];
            ty = ty.member(index);
        }
        position
    }

    fn extract(&mut self, instruction: llvm::Instruction) -> Values {
        let whole = instruction.operand(0);
        let first = self.first_leaf(whole.ty(), &instruction.indices());
        let range = first..first + self.layout.leaves(instruction.ty()).len();
        if !self.values.contains_key(&whole) {
            let leaves = self.leaves(whole);
            self.values.insert(whole, leaves);
        }
        self.values[&whole][range].into()
    }

    fn insert(&mut self, instruction: llvm::Instruction) -> Values {
        let whole = instruction.operand(0);
        // A chain of insertions passes one list along.
        let passed_on = whole.each_user().nth(1).is_none().then(|| self.values.remove(&whole)).flatten();
        let mut leaves = passed_on.unwrap_or_else(|| self.leaves(whole));
        let (first, part) = (self.first_leaf(whole.ty(), &instruction.indices()), self.leaves(instruction.operand(1)));
        leaves[first..][..part.len()].copy_from_slice(&part);
        leaves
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

    /// Lifts an instruction that treats each leaf of an aggregate alike.
    fn by_leaf(&mut self, instruction: llvm::Instruction) -> Values {
        let types = self.leaf_types(instruction.ty());
        if instruction.opcode() == LLVMPHI {
            return types.into_iter().map(|ty| self.builder.phi(ty, &[])).collect();
        }
        let operands: Vec<Values> = instruction.operands().into_iter().map(|operand| self.leaves(operand)).collect();
        match instruction.opcode() {
            LLVMSelect => {
                let args = |leaf: usize| [operands[0][0], operands[1][leaf], operands[2][leaf]];
                let op = Op::Select(flags(instruction));
                types
                    .into_iter()
                    .enumerate()
                    .map(|(leaf, ty)| self.builder.value(op.clone(), &args(leaf), ty))
                    .collect()
            }
            _ => operands[0].iter().zip(types).map(|(&leaf, ty)| self.builder.value(Op::Freeze, &[leaf], ty)).collect(),
        }
    }

    fn access(&mut self, instruction: llvm::Instruction) -> Values {
        let is_load = instruction.opcode() == LLVMLoad;
        let ty = if is_load { instruction.ty() } else { instruction.operand(0).ty() };
        let stored = if is_load { Values::new() } else { self.leaves(instruction.operand(0)) };
        let address = self.leaves(instruction.operand((!is_load).into()))[0];
        let whole = Access::of(instruction);
        let mut loaded = Values::new();
        for (leaf, (offset, leaf_type)) in self.layout.leaves(ty).into_iter().enumerate() {
            let access = if ty.is_aggregate() { whole.part(offset) } else { whole };
            let address = self.builder.field(address, offset);
            if is_load {
                loaded.push(self.builder.load(leaf_type, address, access));
            } else {
                let stored = self.unless_inactive(instruction, stored[leaf]);
                self.builder.store(stored, address, access);
            }
        }
        loaded
    }

    fn atomic_add(&mut self, instruction: llvm::Instruction) -> Values {
        let [address, value] = [0, 1].map(|index| self.leaves(instruction.operand(index))[0]);
        let value = if instruction.subtracts_float() == Some(true) { self.builder.negate(value) } else { value };
        let value = self.unless_inactive(instruction, value);
        self.builder.inst(Op::AtomicAdd(Access::of(instruction)), &[value, address], &[]);
        Values::new()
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

    /// Turns a `getelementptr` into byte offsets: one for each variable index, one for the constants between.
    fn address(&mut self, instruction: llvm::Instruction) -> Value {
        let operands = instruction.operands();
        let in_bounds = instruction.is_in_bounds();
        let mut pointer = self.leaves(operands[0])[0];
        let mut ty = instruction.indexed_type();
        let (mut steps, mut constant) = (Vec::new(), 0i64);
        for (depth, &index) in operands[1..].iter().enumerate() {
            if depth > 0 && ty.kind() == llvm::TypeKind::LLVMStructTypeKind {
                let member = index.as_int().unwrap_or_default();
                constant = constant.wrapping_add(self.layout.member_offset(ty, member as u32) as i64);
                ty = ty.member(member as u32);
                continue;
            }
            ty = if depth > 0 { ty.element() } else { ty };
            let stride = self.layout.size(ty) as i64;
            if let Some(index) = index.as_int() {
                constant = constant.wrapping_add(index.wrapping_mul(stride));
                continue;
            }
            steps.push(self.builder.word(std::mem::take(&mut constant)));
            let index = self.leaves(index)[0];
            let index = self.builder.resize(LLVMSExt, index, self.builder.word_type());
            let (flags, size) = (Flags { no_signed_wrap: in_bounds, ..Flags::default() }, self.builder.word(stride));
            steps.push(if stride == 1 { index } else { self.builder.flagged(LLVMMul, flags, index, size) });
        }
        steps.push(self.builder.word(constant));
        for bytes in steps {
            if self.builder.as_int(bytes) != Some(0) {
                pointer = self.builder.value(Op::Offset { in_bounds }, &[pointer, bytes], instruction.ty());
            }
        }
        pointer
    }

    fn alloca(&mut self, instruction: llvm::Instruction) -> Result<Values, Error> {
        let count = instruction.operand(0).as_int().and_then(|count| u64::try_from(count).ok());
        let count = count.ok_or_else(|| self.unsupported(instruction, "a stack allocation of variable size"))?;
        let op =
            Op::Alloca { ty: instruction.allocated_type(), count, alignment: instruction.alignment(), zeroed: false };
        Ok(self.emit(op, &[], instruction.ty()))
    }

    fn call(&mut self, instruction: llvm::Instruction) -> Result<Values, Error> {
        let direct = instruction.called_function();
        let name = direct.map(|callee| callee.name()).unwrap_or_default();
        if ["llvm.dbg.", "llvm.lifetime.", "llvm.experimental.noalias"].iter().any(|hint| name.starts_with(hint)) {
            return Ok(Values::new());
        }
        if name == "julia.get_pgcstack" {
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
        let roots = instruction.bundles().into_iter().filter(|bundle| bundle.tag == "jl_roots");
        let roots = self.all_leaves(roots.flat_map(|bundle| bundle.operands).collect());
        args.extend(roots.iter().copied());
        let (callee, meaning) = match direct {
            Some(callee) if is_lifted(&callee) => (Callee::Defined(self.found.id(callee)), Meaning::Defined),
            Some(callee) => (Callee::External(callee), Meaning::of_call(instruction)),
            None => {
                args.push(self.leaves(instruction.callee())[0]);
                (Callee::Indirect, Meaning::of_call(instruction))
            }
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

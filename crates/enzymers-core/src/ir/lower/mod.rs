//! Lowering: translates the core's IR back into LLVM's. It is the inverse of [lifting](super::lift), and takes
//! attributes and metadata from the LLVM instruction that each instruction comes from.

mod calls;
mod locations;

use calls::declare;
use cranelift_entity::SecondaryMap;
use locations::Locations;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Access, AliasClass, Block, Flags, Function, FunctionId, Inst, LoopHint, Math, Op, Program, Side, Value,
    access::FLOAT_FREE_ACCESS,
};
use crate::{
    facts::abi::{self, Symbol, space},
    ir::Cfg,
    llvm::{self, Metadata, Module, Opcode, Type},
};

type ScopeLists = [Option<Metadata>; 2];
type Declarations = FxHashMap<FunctionId, llvm::Function>;

/// Gives each function's origin the function's body, and adds those that have no origin.
pub fn lower_in_place(module: &Module, program: &Program) {
    let declare =
        |(id, function): (FunctionId, &Function)| (id, function.origin.unwrap_or_else(|| declare(module, function)));
    let declarations: Declarations = program.iter().map(declare).collect();
    // New code copies from the old, also across functions, so nothing is erased until the end.
    let old: Vec<_> = program.keys().map(|id| declarations[&id].blocks()).collect();
    for (id, function) in program {
        Lowerer::run(module, function, declarations[&id], &declarations, Locations::Original);
    }
    for blocks in &old {
        llvm::Block::erase_all(blocks);
    }
}

/// Adds the given functions to the module as new, internal ones. With `frames` they get [source positions](locations),
/// and those that are listed there appear in backtraces under these names. The module's other functions lose theirs.
pub fn lower_program(
    module: &Module,
    program: &Program,
    functions: &[FunctionId],
    frames: Option<&[(FunctionId, &str)]>,
) -> Declarations {
    let originals = module.functions();
    let declarations: Declarations = functions.iter().map(|&id| (id, declare(module, &program[id]))).collect();
    let unit = frames.map(|frames| (llvm::CompileUnit::new(module, "EnzymeRS"), frames));
    for &id in functions {
        let (function, target) = (&program[id], declarations[&id]);
        let start = unit.as_ref().and_then(|(unit, frames)| {
            let name = frames.iter().find(|frame| frame.0 == id).map(|frame| frame.1);
            // LLVM gives the code of a helper without a subprogram the position of the call that it is inlined at.
            let is_helper = function.always_inline && name.is_none();
            (!is_helper).then(|| unit.describe(target, name.unwrap_or_default()))
        });
        Lowerer::run(module, function, target, &declarations, start.map_or(Locations::None, Locations::inlined_at));
    }
    if unit.is_some() {
        for original in originals.into_iter().filter(|function| !function.is_declaration()) {
            original.strip_locations();
        }
    }
    declarations
}

fn has_regions(function: &Function) -> bool {
    function
        .all_insts()
        .any(|inst| matches!(function[inst].op, Op::Load(access) | Op::Store(access) if access.region > Some(0)))
}

fn latches(function: &Function, order: &[Block]) -> FxHashSet<Block> {
    let mut seen = FxHashSet::default();
    let goes_back = |&block: &Block| {
        seen.insert(block);
        function.successors(block).iter().any(|next| seen.contains(next))
    };
    order.iter().copied().filter(goes_back).collect()
}

struct Lowerer<'a> {
    module: &'a Module,
    function: &'a Function,
    declarations: &'a Declarations,
    builder: llvm::Builder,
    values: SecondaryMap<Value, Option<llvm::Value>>,
    blocks: FxHashMap<Block, llvm::Block>,
    tags: FxHashMap<AliasClass, Option<Metadata>>,
    scopes: FxHashMap<(Option<Side>, Option<u8>), ScopeLists>,
    /// Names the function's regions, if it has several.
    region_domain: Option<String>,
    /// The blocks that go back to the start of a loop in a derivative.
    latches: FxHashSet<Block>,
    /// LLVM 18 aborts on vectors of `bfloat` for a processor that has instructions for them, so such loops stay scalar.
    has_bfloat: bool,
    task_state: Option<llvm::Value>,
    result_type: Type,
}

impl<'a> Lowerer<'a> {
    fn run(
        module: &'a Module,
        function: &'a Function,
        target: llvm::Function,
        declarations: &'a Declarations,
        mut locations: Locations,
    ) {
        let order = Cfg::reverse_postorder(function);
        let blocks = order.iter().map(|&block| (block, target.append_block())).collect();
        let (builder, result_type) = (llvm::Builder::new(module.context()), target.signature().result());
        let (values, tags, scopes) = Default::default();
        let mut this = Self {
            module,
            function,
            declarations,
            builder,
            values,
            blocks,
            tags,
            scopes,
            region_domain: has_regions(function).then(|| target.name()),
            latches: if matches!(locations, Locations::Original) {
                FxHashSet::default()
            } else {
                latches(function, &order)
            },
            has_bfloat: function.values.values().any(|value| value.ty == module.context().bfloat()),
            task_state: None,
            result_type,
        };

        this.builder.move_to_end(this.blocks[&Function::ENTRY]);
        this.builder.set_location(locations.of(None, false));
        // Julia's GC lowering needs this call in the entry block, whether or not its result is used.
        if let Some(getter) = module.function(Symbol::TaskState.name()) {
            this.task_state = Some(*this.builder.call(getter.signature(), *getter, &[], &[]));
        }
        let leaves: Vec<_> = target.parameters().into_iter().flat_map(|parameter| this.flatten(parameter)).collect();
        this.define(&function.params, leaves);
        for &block in &order {
            this.builder.move_to_end(this.blocks[&block]);
            for &inst in &function.blocks[block] {
                let data = &function[inst];
                let is_call =
                    data.op.as_call().is_some() && (!data.op.is_pure() || Math::is_julia_call(function, data));
                this.builder.set_location(locations.of(data.origin, is_call));
                let results = this.instruction(inst).map(|result| this.flatten(result)).unwrap_or_default();
                this.define(&function[inst].results, results);
            }
        }
        this.connect_phis(&order);
    }

    /// LLVM wants one entry for each edge, even where a switch has several to the same block.
    fn connect_phis(&self, order: &[Block]) {
        let mut edges = SecondaryMap::<Block, Vec<Block>>::new();
        for &block in order {
            let targets = self.function.terminator(block).map_or(&[][..], |last| self.function[last].op.targets());
            for &target in targets {
                edges[target].push(block);
            }
        }
        for phi in order.iter().flat_map(|&block| self.function.phis(block)).map(|phi| &self.function[phi]) {
            let (incoming, lowered) =
                (phi.incoming_by_block(), self.value(phi.result()).as_instruction().expect("a phi"));
            for from in &edges[phi.block] {
                lowered.add_incoming(self.value(incoming[from]), self.blocks[from]);
            }
        }
    }

    fn define(&mut self, values: &[Value], lowered: Vec<llvm::Value>) {
        for (&value, lowered) in values.iter().zip(lowered) {
            self.values[value] = Some(lowered);
        }
    }

    fn value(&self, value: Value) -> llvm::Value {
        self.function.as_constant(value).or(self.values[value]).expect("a definition before each use")
    }

    /// `inputs` tells a new instruction from an argument that the builder returned unchanged.
    fn flag(value: llvm::Value, flags: Flags, inputs: &[llvm::Value]) -> llvm::Value {
        if let Some(instruction) =
            value.as_instruction().filter(|_| flags != Flags::default() && !inputs.contains(&value))
        {
            instruction.set_fast_math_flags(flags.fast_math);
            if flags.no_signed_wrap || flags.no_unsigned_wrap {
                instruction.set_no_wrap(flags.no_signed_wrap, flags.no_unsigned_wrap);
            }
            if flags.exact {
                instruction.set_exact();
            }
        }
        value
    }

    fn describe(&mut self, instruction: llvm::Instruction, access: Access, origin: Option<llvm::Instruction>) {
        let context = self.module.context();
        instruction.set_alignment(access.alignment);
        instruction.set_ordering(access.ordering);
        instruction.set_volatile(access.volatile);
        if let Some(tag) = *self.tags.entry(access.class).or_insert_with(|| access.class.tag(context)) {
            instruction.set_metadata("tbaa", tag);
        }
        let scopes = self
            .scopes
            .entry((access.side, access.region))
            .or_insert_with(|| access.scopes(context, self.region_domain.as_deref()));
        for (name, list) in ["alias.scope", "noalias"].into_iter().zip(*scopes) {
            if let Some(list) = list {
                instruction.set_metadata(name, list);
            }
        }
        for (name, _) in
            [("invariant.load", access.invariant), (FLOAT_FREE_ACCESS, access.float_free)].iter().filter(|mark| mark.1)
        {
            instruction.set_metadata(name, context.metadata_node(&[]));
        }
        if let Some(origin) = origin.filter(|_| access.inherits_facts && instruction.opcode() == Opcode::LLVMLoad) {
            for name in ["range", "nonnull", "dereferenceable", "dereferenceable_or_null", "align"] {
                if let Some(node) = origin.metadata(name) {
                    instruction.set_metadata(name, node);
                }
            }
        }
    }

    fn instruction(&mut self, inst: Inst) -> Option<llvm::Value> {
        let data = &self.function[inst];
        let (context, builder) = (self.module.context(), &self.builder);
        let ty = || self.function.ty(data.result());
        if let Op::Phi(_) = data.op {
            return Some(*builder.phi(ty()));
        }
        let args: Vec<llvm::Value> = data.args.iter().map(|&arg| self.value(arg)).collect();
        Some(match &data.op {
            Op::Binary(opcode, flags) => Self::flag(builder.binary(*opcode, args[0], args[1]), *flags, &args),
            Op::Negate(flags) => Self::flag(builder.negate_float(args[0]), *flags, &args),
            Op::CompareInts(predicate) => builder.compare_ints(*predicate, args[0], args[1]),
            Op::CompareFloats(predicate, flags) => {
                Self::flag(builder.compare_floats(*predicate, args[0], args[1]), *flags, &args)
            }
            Op::Cast(opcode) => builder.cast(*opcode, args[0], ty()),
            Op::Freeze => builder.freeze(args[0]),
            Op::Select(flags) => Self::flag(builder.select(args[0], args[1], args[2]), *flags, &args),
            Op::Offset { in_bounds } => builder.offset(args[0], args[1], *in_bounds),
            Op::ExtractElement => builder.extract_element(args[0], args[1]),
            Op::InsertElement => builder.insert_element(args[0], args[1], args[2]),
            Op::Shuffle(mask) => {
                let lane = |&lane: &i32| {
                    if lane < 0 { context.int(32).undef() } else { context.int(32).const_int(lane.into()) }
                };
                builder.shuffle(args[0], args[1], llvm::Value::const_vector(&mask.iter().map(lane).collect::<Vec<_>>()))
            }
            &Op::Alloca { ty, count, alignment, zeroed } => {
                // AMDGCN has its stack in an address space of its own.
                let slot = self.alloca(ty, count, alignment, zeroed);
                builder.cast(Opcode::LLVMAddrSpaceCast, slot, self.function.ty(data.result()))
            }
            Op::Load(access) | Op::Store(access) => {
                let instruction =
                    if args.len() == 1 { builder.load(ty(), args[0]) } else { builder.store(args[0], args[1]) };
                self.describe(instruction, *access, data.origin);
                *instruction
            }
            Op::AtomicAdd(access) => {
                let instruction = builder.atomic_add(args[0], args[1], access.ordering);
                self.describe(instruction, *access, None);
                return None;
            }
            Op::Call(call) => *self.call(call, &args),
            Op::Opaque(_) => {
                let copy = builder.copy(data.origin.expect("an opaque instruction's origin"));
                for (index, arg) in (0..).zip(args) {
                    copy.set_operand(index, arg);
                }
                *copy
            }
            Op::TaskState => self.task_state.unwrap_or_else(|| context.pointer(space::RAW).zero()),
            op if op.is_terminator() => return self.terminator(data.block, op, args),
            op => unreachable!("{op:?} is expanded before lowering"),
        })
    }

    fn alloca(&self, ty: Type, count: u64, alignment: u32, zeroed: bool) -> llvm::Value {
        let context = self.module.context();
        let slot = self.builder.alloca(ty, context.int(32).const_int(count as i64));
        slot.set_alignment(alignment);
        if zeroed {
            let bytes = context.int(64).const_int((self.module.data_layout().size(ty) * count) as i64);
            let memset = self.module.intrinsic("llvm.memset", &[slot.ty(), bytes.ty()]).expect("memset");
            self.builder.call(
                memset.signature(),
                *memset,
                &[*slot, context.int(8).zero(), bytes, context.int(1).zero()],
                &[],
            );
        }
        *slot
    }

    fn terminator(&self, block: Block, op: &Op, args: Vec<llvm::Value>) -> Option<llvm::Value> {
        let targets: Vec<llvm::Block> = op.targets().iter().map(|target| self.blocks[target]).collect();
        let instruction = match op {
            Op::Jump { .. } => self.builder.jump(targets[0]),
            Op::Branch { .. } => self.builder.branch(args[0], targets[0], targets[1]),
            Op::Switch(_) => {
                let cases: Vec<_> = args.iter().copied().zip(targets.iter().copied()).skip(1).collect();
                self.builder.switch(args[0], targets[0], &cases)
            }
            Op::Return if self.result_type.is_void() => self.builder.ret(None),
            Op::Return => self.builder.ret(Some(self.assemble(self.result_type, &mut args.into_iter()))),
            _ => self.builder.unreachable(),
        };
        let context = self.module.context();
        let mut hints = Vec::from_iter(op.is_simd_back_edge().then(|| context.metadata_string(abi::SIMD_LOOP)));
        // Julia would copy each loop up to eight times, which is slow to compile and slows short loops.
        if self.latches.contains(&block) {
            hints.push(context.metadata_node(&[context.metadata_string("llvm.loop.unroll.runtime.disable")]));
            let one = |name| {
                context.metadata_node(&[context.metadata_string(name), context.int(32).const_int(1).as_metadata()])
            };
            let hint = op.targets().iter().find_map(|target| self.function.loop_hints.get(target));
            match if self.has_bfloat { Some(&LoopHint::Rare) } else { hint } {
                Some(LoopHint::Rare) => hints.push(one("llvm.loop.isvectorized")),
                // Several vectors at a time gain nothing here, and leave more iterations to the scalar loop.
                Some(LoopHint::Parallel) => {
                    hints.extend([context.metadata_string(abi::INDEPENDENT_LOOP), one("llvm.loop.interleave.count")]);
                }
                None => {}
            }
        }
        if !hints.is_empty() {
            instruction.set_metadata("llvm.loop", context.self_referential_node(&hints));
        }
        None
    }
}

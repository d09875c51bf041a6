//! The core's own IR: SSA form in index-based tables.
//!
//! It differs from LLVM's in three ways that make it easier to analyse. Every value is a scalar or
//! a vector, so calls and returns may have several results. Every address computation is a byte
//! offset. Calls to the intrinsics of LLVM and Julia carry what they [mean](Meaning).

mod access;
mod addresses;
mod admit;
mod builder;
mod cfg;
mod edit;
pub mod gpu_math;
mod lift;
mod lower;
mod math;
mod meaning;
mod op;
mod text;
mod verify;

pub use access::{Access, AliasClass, Side};
pub use addresses::{address_in, published_addresses};
pub use admit::{admit, check_sizes};
pub use builder::Builder;
pub use cfg::{Cfg, reverse_postorder};
pub use lift::lift;
pub use lower::{lower_in_place, lower_program};
pub use math::{Angle, Math};
pub use meaning::{Marker, Meaning, Object};
pub use op::{Call, Callee, Flags, Op, Watch};
pub use text::{Listing, Place, parse};

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::{
    facts::abi::space,
    llvm::{self, Type},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "v");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Inst(u32);
entity_impl!(Inst, "i");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Block(u32);
entity_impl!(Block, "b");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(u32);
entity_impl!(FunctionId, "f");

impl FunctionId {
    pub const FIRST: Self = Self(0);
}

pub type Values = SmallVec<[Value; 3]>;

/// The prefix of the names of the loops that copy memory. A call without a derivative becomes a `memmove`.
pub const COPY_HELPER: &str = "enzymers_copy";

#[derive(Clone, Copy, Debug)]
pub enum Definition {
    Parameter,
    Constant(llvm::Value),
    Result(Inst),
}

#[derive(Clone, Copy)]
pub struct ValueData {
    pub ty: Type,
    pub definition: Definition,
}

#[derive(Clone)]
pub struct InstData {
    pub op: Op,
    pub args: Values,
    pub results: Values,
    pub block: Block,
    /// The LLVM instruction that this one comes from, which knows the source line.
    pub origin: Option<llvm::Instruction>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoopHint {
    /// It seldom runs for long, and is not worth vectorising.
    Rare,
    /// No iteration touches memory that another writes.
    Parallel,
}

#[derive(Clone, Default)]
pub struct Function {
    pub name: String,
    /// The LLVM function whose signature and attributes this one has.
    pub origin: Option<llvm::Function>,
    pub always_inline: bool,
    pub params: Vec<Value>,
    /// Attributes of parameters, for a function without an origin.
    pub param_attributes: Vec<(Value, llvm::Attribute)>,
    pub result_types: Vec<Type>,
    pub values: PrimaryMap<Value, ValueData>,
    pub insts: PrimaryMap<Inst, InstData>,
    /// Phis come first and a terminator last. A block that was removed is empty.
    pub blocks: PrimaryMap<Block, Vec<Inst>>,
    /// What LLVM is told about the loops that start at these blocks.
    pub loop_hints: FxHashMap<Block, LoopHint>,
    constants: FxHashMap<llvm::Value, Value>,
}

pub type Program = PrimaryMap<FunctionId, Function>;

impl std::ops::Index<Inst> for Function {
    type Output = InstData;

    fn index(&self, inst: Inst) -> &InstData {
        &self.insts[inst]
    }
}

impl std::ops::IndexMut<Inst> for Function {
    fn index_mut(&mut self, inst: Inst) -> &mut InstData {
        &mut self.insts[inst]
    }
}

impl Function {
    pub const ENTRY: Block = Block(0);

    /// A function with an empty entry block.
    pub fn new(name: impl Into<String>) -> Self {
        let mut function = Self { name: name.into(), ..Self::default() };
        function.add_block();
        function
    }

    /// The same, for a function that LLVM is to inline.
    pub fn inlined(name: &str) -> Self {
        Self { always_inline: true, ..Self::new(name) }
    }

    pub fn add_block(&mut self) -> Block {
        self.blocks.push(Vec::new())
    }

    pub fn add_param(&mut self, ty: Type) -> Value {
        let value = self.values.push(ValueData { ty, definition: Definition::Parameter });
        self.params.push(value);
        value
    }

    pub fn constant(&mut self, constant: llvm::Value) -> Value {
        let data = ValueData { ty: constant.ty(), definition: Definition::Constant(constant) };
        *self.constants.entry(constant).or_insert_with(|| self.values.push(data))
    }

    /// A value that is never used. The collector may still see a pointer, so that is null.
    pub fn placeholder(&mut self, ty: Type) -> Value {
        self.constant(if ty.is_pointer() { ty.zero() } else { ty.undef() })
    }

    pub fn ty(&self, value: Value) -> Type {
        self.values[value].ty
    }

    pub fn address_space(&self, value: Value) -> Option<u32> {
        self.ty(value).address_space()
    }

    pub fn is_object(&self, value: Value) -> bool {
        self.address_space(value) == Some(space::OBJECT)
    }

    pub fn defining_inst(&self, value: Value) -> Option<Inst> {
        match self.values[value].definition {
            Definition::Result(inst) => Some(inst),
            _ => None,
        }
    }

    pub fn definition(&self, value: Value) -> Option<&InstData> {
        self.defining_inst(value).map(|inst| &self[inst])
    }

    /// Parameters and constants belong to the entry block.
    pub fn block_of(&self, value: Value) -> Block {
        self.definition(value).map_or(Self::ENTRY, |data| data.block)
    }

    pub fn as_constant(&self, value: Value) -> Option<llvm::Value> {
        match self.values[value].definition {
            Definition::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    pub fn as_int(&self, value: Value) -> Option<i64> {
        self.as_constant(value)?.as_int()
    }

    pub fn terminator(&self, block: Block) -> Option<Inst> {
        self.blocks[block].last().copied().filter(|&inst| self[inst].op.is_terminator())
    }

    /// The distinct targets of a block.
    pub fn successors(&self, block: Block) -> SmallVec<[Block; 2]> {
        match self.terminator(block).map_or(&[][..], |inst| self[inst].op.targets()) {
            [first, second] if first == second => [*first].into_iter().collect(),
            few if few.len() <= 2 => few.into(),
            many => {
                let mut seen = FxHashSet::default();
                many.iter().copied().filter(|&target| seen.insert(target)).collect()
            }
        }
    }

    pub fn phis(&self, block: Block) -> Vec<Inst> {
        self.blocks[block].iter().copied().take_while(|&inst| matches!(self[inst].op, Op::Phi(_))).collect()
    }

    fn phi_count(&self, block: Block) -> usize {
        self.blocks[block].partition_point(|&inst| matches!(self[inst].op, Op::Phi(_)))
    }

    pub fn all_insts(&self) -> impl Iterator<Item = Inst> + '_ {
        self.blocks.values().flatten().copied()
    }

    /// The pointer that `value` is an offset or a cast of.
    pub fn base_pointer(&self, mut value: Value) -> Value {
        while let Some(data) = self.definition(value) {
            match data.op {
                Op::Offset { .. } | Op::Cast(llvm::Opcode::LLVMAddrSpaceCast) => value = data.args[0],
                _ => break,
            }
        }
        value
    }

    /// The truth value of a pointer to one of Julia's two boxes of a `Bool`.
    pub fn as_boxed_bool(&self, pointer: Value) -> Option<bool> {
        let name = self.as_constant(self.as_load(self.base_pointer(pointer))?.args[0])?.name();
        crate::facts::abi::BOXED_BOOLS.iter().position(|&known| known == name).map(|position| position == 1)
    }

    /// What `value` only restates, by phis with one input and by zero extensions.
    pub fn restated(&self, mut value: Value) -> Value {
        while let Some(data) = self.definition(value) {
            match data.op {
                Op::Cast(llvm::Opcode::LLVMZExt) => value = data.args[0],
                Op::Phi(_) if data.args.len() == 1 => value = data.args[0],
                _ => break,
            }
        }
        value
    }

    /// The load that `value` comes from, seen through grafts, which change only its derivative.
    pub fn as_load(&self, value: Value) -> Option<&InstData> {
        let data = self.definition(value)?;
        match data.op.meaning() {
            Some(Meaning::Marker(Marker::Graft)) => self.as_load(data.args[0]),
            _ => matches!(data.op, Op::Load(_)).then_some(data),
        }
    }

    /// The constant object that `value` is, seen through casts.
    pub fn as_object(&self, mut value: Value) -> Option<Object> {
        loop {
            let data = self.definition(value)?;
            match (&data.op, data.op.meaning()) {
                (_, Some(Meaning::Object(object))) => return Some(*object),
                (Op::Cast(_), _) => value = data.args[0],
                _ => return None,
            }
        }
    }

    /// The name that a user knows this function by.
    pub fn source_name(&self) -> String {
        let name = self.origin.and_then(|origin| origin.attribute_text(llvm::Position::Function, crate::facts::NAME));
        name.unwrap_or_else(|| self.name.clone())
    }
}

impl InstData {
    pub fn result(&self) -> Value {
        self.results[0]
    }

    /// The edges of a phi.
    pub fn incoming(&self) -> impl Iterator<Item = (Block, Value)> + '_ {
        let blocks = if let Op::Phi(blocks) = &self.op { &blocks[..] } else { &[] };
        blocks.iter().copied().zip(self.args.iter().copied())
    }

    pub fn incoming_from(&self, predecessor: Block) -> Option<Value> {
        self.incoming().find(|edge| edge.0 == predecessor).map(|edge| edge.1)
    }

    /// [`Self::incoming_from`] for every predecessor at once.
    pub fn incoming_by_block(&self) -> FxHashMap<Block, Value> {
        let mut edges = FxHashMap::default();
        for (block, value) in self.incoming() {
            edges.entry(block).or_insert(value);
        }
        edges
    }
}

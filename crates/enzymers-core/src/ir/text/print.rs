//! From the IR to text.

use std::fmt::Write;

use super::names::{ALIGNMENT, FAST_MATH, fast_math, mnemonic, quote, show_meaning, switches, word};
use crate::{
    ir::{Block, Callee, Cfg, Function, FunctionId, Inst, LoopHint, Meaning, Op, Side, Value},
    llvm::{Module, Type},
};

/// What a note in a listing is about.
#[derive(Clone, Copy)]
pub enum Place {
    Value(Value),
    Block(Block),
}

/// Some functions and all that they call, numbered in the order in which they are found.
pub struct Listing<'a> {
    functions: Vec<(FunctionId, &'a Function)>,
    /// Whether the instruction that defines a value gets a `*`.
    pub marked: &'a dyn Fn(FunctionId, Value) -> bool,
    /// The text of a comment.
    pub note: &'a dyn Fn(FunctionId, Place) -> Option<String>,
}

impl<'a> Listing<'a> {
    pub fn new(roots: &[FunctionId], find: impl Fn(FunctionId) -> &'a Function) -> Self {
        let mut functions: Vec<_> = roots.iter().map(|&id| (id, find(id))).collect();
        let mut next = 0;
        while let Some(&(_, function)) = functions.get(next) {
            for callee in function.all_insts().filter_map(|inst| function[inst].op.defined_callee()) {
                if functions.iter().all(|known| known.0 != callee) {
                    functions.push((callee, find(callee)));
                }
            }
            next += 1;
        }
        Self { functions, marked: &|_, _| false, note: &|_, _| None }
    }

    /// The functions, and then the module's declarations.
    pub fn show(&self, module: &Module) -> String {
        let functions: String = self.functions.iter().map(|&(id, function)| self.function(id, function)).collect();
        functions + &declarations(module)
    }

    fn number(&self, id: FunctionId) -> FunctionId {
        FunctionId::from_u32(self.functions.iter().position(|known| known.0 == id).expect("a listed function") as u32)
    }

    fn function(&self, id: FunctionId, function: &Function) -> String {
        let comment =
            |notes: Vec<String>| if notes.is_empty() { "\n".into() } else { format!("  ; {}\n", notes.join("; ")) };
        let notes = |values: &[Value]| {
            comment(
                values
                    .iter()
                    .filter_map(|&value| Some(format!("{value}: {}", (self.note)(id, Place::Value(value))?)))
                    .collect(),
            )
        };
        let (name, params) = (quote(&function.name), function.show_typed(&function.params));
        let results = list(function.result_types.iter().copied().map(show_type));
        let inline = if function.always_inline { " !inline" } else { "" };
        let mut text = format!("{} = function {name}({params}) -> [{results}]{inline}", self.number(id));
        text += &notes(&function.params);

        let mut blocks = Cfg::reverse_postorder(function);
        let unreachable: Vec<Block> = function.blocks.keys().filter(|block| !blocks.contains(block)).collect();
        blocks.extend(unreachable.into_iter().filter(|&block| !function.blocks[block].is_empty()));
        for block in blocks {
            let hint = match function.loop_hints.get(&block) {
                Some(LoopHint::Rare) => " !rare",
                Some(LoopHint::Parallel) => " !parallel",
                None => "",
            };
            _ = write!(text, "{block}:{hint}{}", comment(Vec::from_iter((self.note)(id, Place::Block(block)))));
            for &inst in &function.blocks[block] {
                let results = &function[inst].results;
                let mark = if results.iter().any(|&result| (self.marked)(id, result)) { '*' } else { ' ' };
                _ = write!(text, "{mark} {}{}", function.instruction(inst, |id| self.number(id)), notes(results));
            }
        }
        text + "\n"
    }
}

/// The module without the bodies of its functions.
fn declarations(module: &Module) -> String {
    let copy = module.clone();
    for function in copy.functions().into_iter().filter(|function| !function.is_declaration()) {
        copy.drop_body(function);
    }
    copy.strip_debug_info();
    // A named type may be used only in a body.
    let (whole, declared) = (module.to_string(), copy.to_string());
    let is_type = |line: &&str| line.starts_with('%');
    let is_needed =
        |line: &&str| !is_type(line) && !line.is_empty() && !line.starts_with(';') && !line.starts_with("source_");
    whole.lines().filter(is_type).chain(declared.lines().filter(is_needed)).flat_map(|line| [line, "\n"]).collect()
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// LLVM would follow the name of a struct by its definition.
fn show_type(ty: Type) -> String {
    ty.to_string().split(" = type ").next().unwrap_or_default().to_owned()
}

fn flags(op: &Op) -> Vec<String> {
    let mut copy = op.clone();
    let mut flags: Vec<String> =
        switches(&mut copy).into_iter().filter(|flag| *flag.1).map(|flag| flag.0.into()).collect();
    let bits = fast_math(&mut copy).map_or(0, |bits| *bits);
    flags.extend((0..).zip(FAST_MATH).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, name)| name.into()));
    let alignment = |bytes: u32| (bytes != ALIGNMENT).then(|| format!("align={bytes}"));
    match op {
        &Op::Alloca { alignment: bytes, .. } => flags.extend(alignment(bytes)),
        Op::Load(access) | Op::Store(access) | Op::AtomicAdd(access) | Op::AddTo(access) | Op::Restore(access) => {
            flags.extend(alignment(access.alignment));
            flags.extend(access.is_atomic().then(|| format!("atomic={}", word(&access.ordering))));
            flags.extend(access.side.map(|side| match side {
                Side::Primal => "primal".into(),
                Side::Shadow { lane, width } => format!("lane={lane}/{width}"),
            }));
            flags.extend(access.region.map(|region| format!("region={region}")));
            flags.extend((access.invariant_loops > 0).then(|| format!("invariant_loops={}", access.invariant_loops)));
            flags.extend(access.undoable.then(|| "undoable".into()));
        }
        Op::Call(call) => {
            let is_implied = match call.callee {
                Callee::Defined(_) => call.meaning == Meaning::Defined,
                Callee::External(callee) => call.meaning == Meaning::of(callee),
                Callee::Indirect => false,
            };
            flags.extend((call.roots > 0).then(|| format!("roots={}", call.roots)));
            flags.extend((!is_implied).then(|| format!("means={}", show_meaning(&call.meaning))));
        }
        _ => {}
    }
    flags
}

impl Function {
    pub fn show_value(&self, value: Value) -> String {
        match self.as_constant(value) {
            Some(constant) if !constant.name().is_empty() => format!("@{}", quote(&constant.name())),
            Some(constant) => constant.to_string(),
            None => value.to_string(),
        }
    }

    fn show_typed(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| format!("{value}: {}", self.ty(value))))
    }

    pub fn show_inst(&self, inst: Inst) -> String {
        self.instruction(inst, |id| id)
    }

    fn instruction(&self, inst: Inst, number: impl Fn(FunctionId) -> FunctionId) -> String {
        let data = &self[inst];
        let mut words = Vec::from_iter((!data.results.is_empty()).then(|| self.show_typed(&data.results) + " ="));
        words.push(mnemonic(&data.op));
        words.extend(match &data.op {
            &Op::Alloca { ty, count, .. } => Some(format!("{count} x {}", show_type(ty))),
            Op::Phi(blocks) => Some(format!("[{}]", list(blocks))),
            Op::Shuffle(mask) => Some(format!("[{}]", list(mask))),
            Op::Call(call) => Some(match call.callee {
                Callee::Defined(callee) => number(callee).to_string(),
                Callee::External(callee) => format!("@{}", quote(&callee.name())),
                Callee::Indirect => "indirect".into(),
            }),
            _ => None,
        });
        words.extend((!data.args.is_empty()).then(|| list(data.args.iter().map(|&arg| self.show_value(arg)))));
        words.extend((!data.op.targets().is_empty()).then(|| format!("-> [{}]", list(data.op.targets()))));
        words.extend(flags(&data.op).into_iter().map(|flag| format!("!{flag}")));
        words.join(" ")
    }
}

//! The text form of the IR, for logs and tests.

use std::fmt;

use super::{Callee, Function, Inst, Op, Value};

impl Function {
    fn show(&self, values: &[Value]) -> String {
        let show = |&value: &Value| match self.as_constant(value) {
            Some(constant) if !constant.name().is_empty() => format!("@{}", constant.name()),
            Some(constant) => constant.to_string(),
            None => value.to_string(),
        };
        values.iter().map(show).collect::<Vec<_>>().join(", ")
    }

    fn show_typed(&self, values: &[Value]) -> String {
        values.iter().map(|&value| format!("{value}: {}", self.ty(value))).collect::<Vec<_>>().join(", ")
    }

    pub fn show_inst(&self, inst: Inst) -> String {
        let data = &self[inst];
        let llvm_name = |name: String| name.trim_start_matches("LLVM").to_lowercase();
        let op = match &data.op {
            Op::Binary(opcode, _) | Op::Cast(opcode) | Op::Opaque(opcode) => llvm_name(format!("{opcode:?}")),
            Op::CompareInts(predicate) => llvm_name(format!("{predicate:?}")),
            Op::CompareFloats(predicate, _) => llvm_name(format!("{predicate:?}")),
            Op::Load(access) => format!("load.{:?}", access.class).to_lowercase(),
            Op::Store(access) => format!("store.{:?}", access.class).to_lowercase(),
            Op::Alloca { ty, count, .. } => format!("alloca {count} x {ty}"),
            Op::Phi(blocks) => format!("phi {blocks:?}"),
            Op::Call(call) => match call.callee {
                Callee::Defined(callee) => format!("call {callee}"),
                Callee::External(callee) => format!("call @{}", callee.name()),
                Callee::Indirect => "call".to_owned(),
            },
            op => format!("{op:?}").chars().take_while(char::is_ascii_alphabetic).collect::<String>().to_lowercase(),
        };
        let results = if data.results.is_empty() { String::new() } else { self.show_typed(&data.results) + " = " };
        let targets = if data.op.targets().is_empty() { String::new() } else { format!(" -> {:?}", data.op.targets()) };
        format!("{results}{}{targets}", format!("{op} {}", self.show(&data.args)).trim_end())
    }

    /// The whole function, with a `*` before each instruction that is `marked`.
    pub fn show_with(&self, marked: impl Fn(Inst) -> bool) -> String {
        let mut text =
            format!("function {}({}) -> {:?}\n", self.name, self.show_typed(&self.params), self.result_types);
        for (block, insts) in self.blocks.iter().filter(|(_, insts)| !insts.is_empty()) {
            text += &format!("{block}:\n");
            text.extend(
                insts
                    .iter()
                    .map(|&inst| format!("{} {}\n", if marked(inst) { '*' } else { ' ' }, self.show_inst(inst))),
            );
        }
        text
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.show_with(|_| false))
    }
}

//! The edits that the phases plan, and carrying them out.

use super::{Phase, by_value::Rule, pinning, used};
use crate::{
    Code, Diagnostic,
    facts::{INACTIVE, MATH},
    llvm::{Attribute, Function, Instruction, Linkage, Module, Position, Value},
    passes::{Outcome, Result},
};

pub enum Edit {
    /// An attribute without a value.
    Flag(Function, &'static str),
    Text(Function, &'static str, String),
    /// Metadata on a global, which is empty or refers to a function.
    Metadata(Value, &'static str, Option<Function>),
    /// Rules for a function, each with its kind of metadata.
    Rules(Function, Vec<(&'static str, Rule)>),
    /// Narrows the `memory` attribute.
    Memory(Function, u64),
    Deactivate(Function),
    Alias(Function, String),
    Pin(Function),
    Release(Function, Linkage),
    Initializer(Value, Value),
    EraseCall(Instruction),
    EraseGlobal(Value),
}

impl Edit {
    /// `source` is the registration that asks for it.
    pub fn alias(function: Function, name: &str, source: Value) -> Result<Self> {
        if name.is_empty() {
            return Err(Diagnostic::new(Code::P1, "the mathematical name is missing").at(source).inside(function));
        }
        Ok(Edit::Alias(function, name.to_owned()))
    }
}

pub fn apply(module: &Module, phase: Phase, mut edits: Vec<Edit>) -> Outcome {
    // Other edits may refer to what is erased.
    edits.sort_by_key(|edit| matches!(edit, Edit::EraseCall(_)));
    let (outcome, fully_pinned, retained, released, erased) = Default::default();
    let mut editor = Editor { module, phase, outcome, fully_pinned, retained, released, erased };
    for edit in edits {
        editor.apply(edit);
    }
    editor.update_globals();
    pinning::inherit_from_callees(&mut editor);
    editor.outcome
}

/// Notes whether its edits change anything.
pub struct Editor<'a> {
    pub module: &'a Module,
    pub phase: Phase,
    pub outcome: Outcome,
    pub fully_pinned: Vec<Function>,
    /// What joins and what leaves `llvm.compiler.used`, which is written only once.
    pub retained: Vec<Value>,
    pub released: Vec<Value>,
    erased: Vec<Value>,
}

impl Editor<'_> {
    fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Flag(function, name) => self.flag(function, name),
            Edit::Text(function, key, text) => self.text(function, key, &text),
            Edit::Metadata(global, name, function) => self.metadata(global, name, function),
            Edit::Rules(function, rules) => self.register_rules(function, rules),
            Edit::Memory(function, allowed) => self.narrow_memory(function, allowed),
            Edit::Deactivate(function) => self.deactivate(function),
            Edit::Alias(function, name) => self.alias(function, &name),
            Edit::Pin(function) => pinning::pin_fully(self, function),
            Edit::Release(function, linkage) => pinning::release(self, function, linkage),
            Edit::Initializer(global, value) => {
                global.replace_initializer(value);
                self.outcome.changed = true;
            }
            Edit::EraseCall(call) => {
                if call.ty().is_sized() {
                    call.replace_uses_with(call.ty().zero());
                }
                call.erase();
                self.outcome.changed = true;
            }
            Edit::EraseGlobal(global) => self.erased.push(global),
        }
    }

    fn update_globals(&mut self) {
        used::add(self.module, used::COMPILER_USED, &self.retained);
        used::remove(self.module, used::COMPILER_USED, &[&self.released[..], &self.erased].concat());
        used::remove(self.module, used::USED, &self.erased);
        for global in self.erased.drain(..) {
            global.replace_uses_with(global.ty().zero());
            global.erase_global_variable();
            self.outcome.changed = true;
        }
    }

    fn attribute(&mut self, function: Function, name: &str, attribute: Attribute) {
        self.outcome.changed |= function.attribute(Position::Function, name) != Some(attribute);
        function.add_attribute(Position::Function, attribute);
    }

    pub fn flag(&mut self, function: Function, name: &str) {
        if !function.has_attribute(Position::Function, name) {
            function.add_flag(Position::Function, name);
            self.outcome.changed = true;
        }
    }

    pub fn unflag(&mut self, function: Function, name: &str) {
        self.outcome.changed |= function.has_attribute(Position::Function, name);
        function.remove_attribute(Position::Function, name);
    }

    pub fn text(&mut self, function: Function, key: &str, text: &str) {
        self.attribute(function, key, self.module.context().string_attribute(key, text));
    }

    /// Each bit of the `memory` attribute allows one kind of access.
    pub fn narrow_memory(&mut self, function: Function, allowed: u64) {
        let current = function.attribute(Position::Function, "memory").and_then(Attribute::number);
        let narrowed = current.map_or(allowed, |current| current & allowed);
        self.attribute(function, "memory", self.module.context().enum_attribute("memory", narrowed));
    }

    fn metadata(&mut self, global: Value, name: &str, function: Option<Function>) {
        self.outcome.changed |= global.attach_constants(name, function.map(|function| *function).as_slice());
    }

    fn register_rules(&mut self, function: Function, rules: Vec<(&'static str, Rule)>) {
        let pins = self.phase == Phase::Begin { pin_rules: true };
        for (name, rule) in rules {
            let adapter = rule.adapter(self.module);
            self.metadata(*function, name, adapter.or(Some(rule.function)));
            if pins {
                pinning::pin_lightly(self, rule.function);
                if let Some(adapter) = adapter {
                    pinning::retain(self, adapter);
                }
            }
        }
        if pins {
            pinning::pin_fully(self, function);
        }
    }

    /// The registration that asks for this is erased, which already counts as a change.
    fn deactivate(&mut self, function: Function) {
        self.flag(function, INACTIVE);
        let empty = self.module.context().metadata_node(&[]);
        for instruction in function.instructions() {
            if instruction.is_call_site() {
                instruction.add_flag(Position::Function, INACTIVE);
            } else {
                instruction.set_metadata(INACTIVE, empty);
            }
        }
    }

    fn alias(&mut self, function: Function, name: &str) {
        if let Some(earlier) = function.attribute_text(Position::Function, MATH).filter(|earlier| earlier != name) {
            let message = format!("the mathematical name {name:?} replaces {earlier:?}");
            self.outcome.warnings.push(Diagnostic::new(Code::P3, message).at(*function).inside(function));
        }
        self.text(function, MATH, name);
        pinning::pin_fully(self, function);
    }
}

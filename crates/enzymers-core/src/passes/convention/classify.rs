//! Finds a function's buffers and root lists, and decides which list keeps the objects of which buffer alive.
//!
//! The attributes do not say that, so it is inferred from the body. A buffer is paired with a later root list of its
//! own size if every object that is stored in the buffer is [also stored in that list](super::rooted). If a buffer has
//! a [use](super::uses) that cannot be followed, or an object that no list holds, it gets new slots. That is always
//! safe. `docs/passes.md` has the table of cases.

use super::{
    BUFFER, Convention, ROOT_LIST,
    batched::batched_attribute,
    encoding::{TypeDecoder, decode_count, is_storable},
    leaves::{gc_count, is_all_gc, object_type},
    pointers::alloca_at_offset_zero,
    rooted::Rooted,
    uses::{UseKind, Uses},
};
use crate::{
    Code, Diagnostic,
    llvm::{DataLayout, Function, Instruction, Position, Type, Value},
    passes::Result,
};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Class {
    /// A buffer without GC leaves.
    Plain,
    /// A buffer whose slots the pass must fill.
    Fresh,
    /// A buffer into which no GC leaf is stored.
    Unwritten,
    /// A buffer whose GC leaves the function itself stores in a root list.
    Rooted,
    RootList,
}

/// A buffer or a root list.
pub struct Output {
    /// Its place among the old parameters.
    pub index: usize,
    /// What it points to.
    pub ty: Type,
    pub class: Class,
    /// The output that it is paired with.
    pub partner: Option<usize>,
    pub uses: Uses,
    pub unknown_use: Option<Instruction>,
}

impl Output {
    pub fn is_list(&self) -> bool {
        self.class == Class::RootList
    }

    fn is_free_list(&self) -> bool {
        self.is_list() && self.partner.is_none()
    }

    fn gc_stores(&self) -> impl Iterator<Item = Instruction> {
        self.uses.with(UseKind::Store).map(|store| store.user).filter(|store| gc_count(store.operand(0).ty()) > 0)
    }

    fn store_outside(&self, mut rooted: Rooted) -> Option<Instruction> {
        self.gc_stores().find(|store| !rooted.holds(store.operand(0)))
    }
}

pub struct Classifier {
    pub layout: DataLayout,
    pub function: Function,
    pub convention: Convention,
}

impl Classifier {
    /// The classified outputs in parameter order; none if the function is to stay as it is.
    pub fn outputs(&self, types: &TypeDecoder, warnings: &mut Vec<Diagnostic>) -> Result<Vec<Output>> {
        let parameters = self.function.parameters().into_iter().enumerate();
        let found = parameters.filter_map(|(index, parameter)| self.read(index, parameter, types).transpose());
        let mut outputs = found.collect::<Result<Vec<_>>>()?;
        if outputs.iter().any(|output| self.has(output.index, "sret")) {
            return self.native(outputs);
        }
        for current in 0..outputs.len() {
            let partner = if outputs[current].is_list() {
                unwritten_partner(&outputs, current)
            } else {
                let (class, partner) = self.classify(&outputs, current, warnings);
                outputs[current].class = class;
                partner
            };
            if let Some(partner) = partner {
                pair(&mut outputs, current, partner);
            }
        }
        Ok(outputs)
    }

    fn has(&self, index: usize, name: &str) -> bool {
        self.function.has_attribute(Position::Parameter(index), name)
    }

    fn report(&self, code: Code, message: impl Into<String>, value: Value) -> Diagnostic {
        Diagnostic::new(code, message).at(value).inside(self.function)
    }

    fn read(&self, index: usize, parameter: Value, types: &TypeDecoder) -> Result<Option<Output>> {
        if let Some(name) = batched_attribute(self.function, index) {
            let message = format!("\"{name}\" is still present: run enzyme-fixup-batched-julia first");
            return Err(self.report(Code::C2, message, parameter));
        }
        let attribute = |name| self.function.attribute(Position::Parameter(index), name);
        let text = |name| attribute(name).and_then(|found| found.text());
        let unreadable = |name, text: &str, expected| {
            self.report(Code::C9, format!("\"{name}\"={text:?} is not {expected}"), parameter)
        };
        let (ty, class) = match (attribute("sret").and_then(|sret| sret.ty()), text(BUFFER), text(ROOT_LIST)) {
            (None, None, None) => return Ok(None),
            (Some(ty), _, None) if gc_count(ty) == 0 || is_storable(ty) => (ty, Class::Fresh),
            (Some(ty), _, None) => return Err(unreadable("sret", &ty.to_string(), "a type of a usable size")),
            (None, Some(text), None) => {
                let expected = "a printed type of a usable size, nor the address of one that the module uses";
                (types.decode(&text).ok_or_else(|| unreadable(BUFFER, &text, expected))?, Class::Fresh)
            }
            (None, None, Some(text)) => {
                let count = decode_count(&text).ok_or_else(|| unreadable(ROOT_LIST, &text, "a count up to 65536"))?;
                (object_type(parameter.ty().context()).array(count), Class::RootList)
            }
            _ => return Err(self.report(Code::C5, "a parameter is both a buffer and a root list", parameter)),
        };
        if !parameter.ty().is_pointer() {
            return Err(self.report(Code::C5, "a buffer or a root list must be a pointer", parameter));
        }
        let uses = Uses::of(self.layout, parameter);
        Ok(Some(Output { index, ty, class, partner: None, unknown_use: uses.unknown(ty), uses }))
    }

    /// The class of a buffer, and the root list that it is found to be paired with.
    fn classify(&self, outputs: &[Output], current: usize, warnings: &mut Vec<Diagnostic>) -> (Class, Option<usize>) {
        let (buffer, later) = (&outputs[current], &outputs[current + 1..]);
        if gc_count(buffer.ty) == 0 {
            return (Class::Plain, None);
        }
        if !later.iter().any(Output::is_list) {
            return (Class::Fresh, None);
        }
        let fits = |list: &Output| list.is_free_list() && gc_count(list.ty) == gc_count(buffer.ty);
        let mut candidates = (current + 1..outputs.len()).filter(|&at| fits(&outputs[at]) && !is_all_gc(buffer.ty));
        if self.convention == Convention::TrustedRoots {
            return candidates.next().map_or((Class::Fresh, None), |list| (Class::Rooted, Some(list)));
        }
        if let Some(user) = buffer.unknown_use {
            let message = "a buffer has an unknown use, so it gets root slots of its own";
            warnings.push(self.report(Code::C3, message, *user));
            return (Class::Fresh, None);
        }
        if buffer.gc_stores().next().is_none() {
            return (Class::Unwritten, None);
        }
        let lists = outputs.iter().filter(|output| output.is_list()).map(|list| &list.uses);
        if let Some(store) = buffer.store_outside(Rooted::by(self.layout, lists)) {
            if later.iter().any(Output::is_free_list) {
                let message = "a value stored in a buffer is in no root list, so the buffer gets root slots of its own";
                warnings.push(self.report(Code::C4, message, *store));
            }
            return (Class::Fresh, None);
        }
        let roots_all = |&list: &usize| buffer.store_outside(Rooted::by(self.layout, [&outputs[list].uses])).is_none();
        candidates.find(roots_all).map_or((Class::Fresh, None), |list| (Class::Rooted, Some(list)))
    }

    fn native(&self, mut outputs: Vec<Output>) -> Result<Vec<Output>> {
        let parameters = self.function.parameters();
        let is_placed = |output: &&Output| match output.index {
            0 => self.has(0, "sret"),
            index => index == 1 && output.is_list(),
        };
        if let Some(output) = outputs.iter().find(|output| !is_placed(output)) {
            let message = "a native sret must come first, with no other buffer and no root list but parameter 1";
            return Err(self.report(Code::C5, message, parameters[output.index]));
        }
        let (buffer, leaves) = (&outputs[0], gc_count(outputs[0].ty));
        let Some(list) = outputs.get(1).filter(|_| leaves > 0) else {
            // Rebuilding the pass's own all-GC output would give the same function again.
            let is_final = is_all_gc(buffer.ty) && self.has(0, "noalias") && self.receives_allocas(1);
            return Ok(if leaves == 0 || is_final { Vec::new() } else { outputs });
        };
        if gc_count(list.ty) != leaves {
            let message = format!("the root count is {}, but {} has {leaves} GC leaves", gc_count(list.ty), buffer.ty);
            return Err(self.report(Code::C6, message, parameters[1]));
        }
        if self.receives_allocas(2) {
            return Ok(Vec::new());
        }
        if self.convention != Convention::TrustedRoots {
            if let Some(user) = buffer.unknown_use {
                return Err(self.report(Code::C7, "the sret has an unknown use, so its roots are unknown", *user));
            }
            if let Some(store) = buffer.store_outside(Rooted::by(self.layout, [&list.uses])) {
                return Err(self.report(Code::C7, "a value stored in the sret is not in the root list", *store));
            }
        }
        outputs[0].class = Class::Rooted;
        pair(&mut outputs, 0, 1);
        Ok(outputs)
    }

    /// Whether every call passes allocas as its first `count` arguments.
    fn receives_allocas(&self, count: usize) -> bool {
        let users = self.function.users().into_iter().filter_map(Value::as_instruction);
        let calls = users.filter(|user| user.is_call_site() && user.callee() == *self.function);
        let mut arguments = calls.flat_map(|call| call.arguments().into_iter().take(count));
        arguments.all(|argument| alloca_at_offset_zero(self.layout, argument).is_some())
    }
}

fn unwritten_partner(outputs: &[Output], list: usize) -> Option<usize> {
    let count = gc_count(outputs[list].ty);
    let fits =
        |other: &Output| other.class == Class::Unwritten && other.partner.is_none() && gc_count(other.ty) == count;
    outputs[..list].iter().position(fits).filter(|_| outputs[list].partner.is_none())
}

fn pair(outputs: &mut [Output], first: usize, second: usize) {
    outputs[first].partner = Some(second);
    outputs[second].partner = Some(first);
}

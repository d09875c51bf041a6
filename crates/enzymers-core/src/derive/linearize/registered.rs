//! Calls of functions with registered rules, which are LLVM functions in Enzyme's conventions. Rules that are written
//! in Julia are boxed calls, and do not come here.
//!
//! A rule handles one lane, and takes every argument as active. A pointer is followed by its shadow, and in forward
//! mode a float by its tangent. An integer may be repeated or not, and the rule's signature shows which.
//!
//! ```text
//! y = f(x, p)     forward mode:     y, dy = derivative(x, dx, p, dp)
//!                 forward sweep:    tape, y = augment(x, p, dp)
//!                 reverse sweep:    adjoint(x) += gradient(x, p, dp, adjoint(y), tape)
//! ```

use super::{Linearizer, Role};
use crate::{
    Mode, Refusal, facts,
    ir::{Access, AliasClass, Builder, Callee, FunctionId, Inst, InstData, Meaning, Op, Value, Values},
    llvm::{self, Opcode::*, Position, Type},
};

/// The most bytes of a stack slot that are taped for a reverse rule.
const LARGEST_SLOT: u64 = 1024;
/// The bits of LLVM's `memory` attribute that allow writes.
const WRITES: u64 = 0b10_1010;

/// How the reverse sweep gets an argument of a rule.
enum Kept {
    Value,
    /// As an integer, since the memory is known to outlive the forward sweep.
    Address(Type),
    /// As the contents of this stack slot and an offset into it.
    Slot(Op, Type),
}

impl Kept {
    fn restore(&self, builder: &mut Builder, copies: &mut impl Iterator<Item = Value>) -> Value {
        let mut next = || copies.next().expect("a copy of each kept value");
        match self {
            Self::Value => next(),
            &Self::Address(ty) => builder.cast(LLVMIntToPtr, next(), ty),
            Self::Slot(alloca, ty) => {
                let slot = builder.value(alloca.clone(), &[], *ty);
                builder.store(next(), slot, Access::new(AliasClass::Unknown, 1));
                builder.offset(slot, next())
            }
        }
    }
}

fn may_write_arguments(callee: llvm::Function) -> bool {
    let effects = callee.attribute(Position::Function, "memory").and_then(llvm::Attribute::number);
    let is_written = |(index, ty): (usize, Type)| {
        ty.is_pointer()
            && !["readonly", "readnone"].iter().any(|name| callee.has_attribute(Position::Parameter(index), name))
    };
    effects.is_none_or(|effects| effects & WRITES != 0)
        && callee.signature().parameters().into_iter().enumerate().any(is_written)
}

fn rule_of(callee: llvm::Function, kind: &str) -> Result<llvm::Function, Refusal> {
    callee.attached_function(kind).ok_or_else(|| Refusal::NoRule(callee.name()))
}

impl Linearizer<'_, '_, '_> {
    pub(super) fn ruled_call(&mut self, inst: Inst) -> Result<(), Refusal> {
        let data = &self.source[inst];
        let Some(Callee::External(callee)) = data.op.as_call().map(|call| call.callee) else {
            unreachable!("only a direct call has a rule")
        };
        let (signature, limit) = (callee.signature(), |why| Err(Refusal::RuleLimit(callee.name(), why)));
        let types = [signature.parameters(), vec![signature.result()]].concat();
        if signature.is_variadic() || types.iter().any(|ty| ty.is_aggregate()) {
            return limit("the function is variadic, or takes or returns an aggregate");
        }
        if self.levels().is_nested() {
            return limit("it gives only first derivatives");
        }
        if self.width() > 1 && (may_write_arguments(callee) || signature.result().is_pointer()) {
            return limit("a call for each lane of a batch would repeat its writes or allocations");
        }
        if self.engine.options.mode.is_reverse() {
            self.reverse_rule(data, callee)
        } else if self.engine.options.mode == Mode::SplitForward {
            if types.iter().any(|ty| ty.is_pointer()) {
                return limit("a push sweep does not have the memory that the function takes or returns");
            }
            self.split_rule(data, callee)
        } else {
            self.forward_rule(inst, callee)
        }
    }

    fn leaf_types(&self, types: impl IntoIterator<Item = Type>) -> Vec<Type> {
        types.into_iter().flat_map(|ty| self.builder.module.data_layout().leaves(ty)).map(|leaf| leaf.1).collect()
    }

    /// Matches a rule's parameters, except for the last ones, `rest`, with the call's arguments. Each entry is an
    /// argument, and whether the parameter takes its tangent or shadow.
    fn rule_parameters(
        &self,
        data: &InstData,
        rule: llvm::Function,
        tangents: bool,
        rest: &[Type],
    ) -> Result<Vec<(Value, bool)>, Refusal> {
        let list = |integers: bool| {
            let is_repeated = move |ty: Type| if ty.is_float() { tangents } else { ty.is_pointer() || integers };
            let entries = data.args.iter().flat_map(|&arg| [(arg, false), (arg, true)]);
            entries.filter(|&(arg, again)| !again || is_repeated(self.source.ty(arg))).collect::<Vec<_>>()
        };
        let wanted = self.leaf_types(rule.signature().parameters());
        let fits = |list: &Vec<(Value, bool)>| {
            list.iter().map(|entry| self.source.ty(entry.0)).chain(rest.iter().copied()).eq(wanted.iter().copied())
        };
        [false, true].into_iter().map(list).find(fits).ok_or_else(|| Refusal::RuleSignature(rule.name()))
    }

    fn rule_arguments(&mut self, parameters: &[(Value, bool)], lane: usize) -> Values {
        parameters.iter().map(|&(arg, again)| if again { self.lane(arg, lane) } else { self.primal(arg) }).collect()
    }

    fn define_lane(&mut self, result: Value, lane: usize, value: Value) {
        let is_float = self.source.ty(result).is_float();
        self.define(
            result,
            if is_float { Role::Tangent { lane } } else { Role::Shadow { lane, replayed: false } },
            value,
        );
    }

    /// The rule returns the result and its tangent, or only one of them.
    fn forward_rule(&mut self, inst: Inst, callee: llvm::Function) -> Result<(), Refusal> {
        let (data, rule) = (&self.source[inst], rule_of(callee, facts::FORWARD_RULE)?);
        let parameters = self.rule_parameters(data, rule, true, &[])?;
        let (returned, ty) = (self.leaf_types([rule.signature().result()]), callee.signature().result());
        let result = data.results.first().copied();
        let has_lanes = result.is_some_and(|result| self.activity.has_shadow(result));
        let omits_primal = has_lanes && returned.len() == 1;
        if result.is_some() && returned != [ty] && returned != [ty, ty] {
            return Err(Refusal::RuleSignature(rule.name()));
        }
        if omits_primal && may_write_arguments(callee) {
            return Err(Refusal::RuleLimit(callee.name(), "it omits the result of a function that writes"));
        }
        if omits_primal {
            self.copy_primal(inst);
        }
        for lane in 0..self.width() {
            let args = self.rule_arguments(&parameters, lane);
            let values = self.builder.call_external(rule, &args);
            let Some(result) = result else { continue };
            self.primals[result].get_or_insert(values[0]);
            if has_lanes {
                self.define_lane(result, lane, values[values.len() - 1]);
            }
        }
        Ok(())
    }

    /// The types of the tape that an augmented rule returns before the result and its shadow.
    fn rule_tape(&self, callee: llvm::Function, augmented: llvm::Function) -> Result<Vec<Type>, Refusal> {
        let (ty, returned) = (callee.signature().result(), augmented.signature().result());
        let members = if returned.is_aggregate() { returned.members() } else { Vec::new() };
        match members[..] {
            _ if ty.is_void() => Ok(self.leaf_types([returned])),
            [] if returned == ty && !ty.is_pointer() => Ok(Vec::new()),
            [tape, result] if result == ty && !ty.is_pointer() => Ok(self.leaf_types([tape])),
            [tape, result, shadow] if result == ty && shadow == ty => Ok(self.leaf_types([tape])),
            _ => Err(Refusal::RuleSignature(augmented.name())),
        }
    }

    /// The split rule is a forward rule that takes the tape last. All lanes share one tape.
    fn split_rule(&mut self, data: &InstData, callee: llvm::Function) -> Result<(), Refusal> {
        let (augmented, rule) = (rule_of(callee, facts::AUGMENTED_RULE)?, rule_of(callee, facts::SPLIT_RULE)?);
        let tape = self.rule_tape(callee, augmented)?;
        let first_parameters = self.rule_parameters(data, augmented, false, &[])?;
        let parameters = self.rule_parameters(data, rule, true, &tape)?;
        let (returned, ty) = (self.leaf_types([rule.signature().result()]), callee.signature().result());
        if ty.is_float() && returned != [ty] && returned != [ty, ty] {
            return Err(Refusal::RuleSignature(rule.name()));
        }
        let args = self.rule_arguments(&first_parameters, 0);
        let values = self.builder.call_external(augmented, &args);
        let Some(&result) = data.results.first() else { return Ok(()) };
        self.primals[result] = Some(values[tape.len()]);
        for lane in (0..self.width()).filter(|_| ty.is_float()) {
            let args = [&self.rule_arguments(&parameters, lane)[..], &values[..tape.len()]].concat();
            let tangent = self.builder.call_external(rule, &args)[returned.len() - 1];
            self.out.marks.split_rules.insert(self.builder.defining_inst(tangent).expect("a call"));
            self.define_lane(result, lane, tangent);
        }
        Ok(())
    }

    /// The reverse rule takes the arguments, the adjoint of a float result and the tape. It returns
    /// the adjoints of the float arguments.
    fn reverse_rule(&mut self, data: &InstData, callee: llvm::Function) -> Result<(), Refusal> {
        let (augmented, rule) = (rule_of(callee, facts::AUGMENTED_RULE)?, rule_of(callee, facts::REVERSE_RULE)?);
        let tape = self.rule_tape(callee, augmented)?;
        let seed = Some(callee.signature().result()).filter(|ty| ty.is_float());
        let first_parameters = self.rule_parameters(data, augmented, false, &[])?;
        let (parameters, taped) = match self.rule_parameters(data, rule, false, &[seed.as_slice(), &tape].concat()) {
            Ok(parameters) => (parameters, tape.len()),
            Err(_) => (self.rule_parameters(data, rule, false, seed.as_slice())?, 0),
        };
        let floats: Values = data.args.iter().copied().filter(|&arg| self.source.ty(arg).is_float()).collect();
        if !floats.iter().map(|&arg| self.source.ty(arg)).eq(self.leaf_types([rule.signature().result()])) {
            return Err(Refusal::RuleSignature(rule.name()));
        }
        let plan = |&(arg, again): &(Value, bool)| if again { Ok(Kept::Value) } else { self.how_to_keep(arg) };
        let plans: Result<Vec<Kept>, _> = parameters.iter().map(plan).collect();
        let plans = plans.map_err(|why| Refusal::RuleLimit(callee.name(), why))?;

        for lane in 0..self.width() {
            let args = self.rule_arguments(&first_parameters, lane);
            let values = self.builder.call_external(augmented, &args);
            let args = self.rule_arguments(&parameters, lane);
            let mut kept: Vec<Value> =
                args.into_iter().zip(&plans).flat_map(|(arg, how)| self.keep(arg, how)).collect();
            kept.extend(&values[..taped]);
            let tangents: Values = floats.iter().map(|&arg| self.lane(arg, lane)).collect();
            let tangent = self.in_reverse(&kept, &tangents, seed.as_slice(), |_, builder, copies, seed| {
                let mut copies = copies.iter().copied();
                let mut args: Vec<Value> = plans.iter().map(|how| how.restore(builder, &mut copies)).collect();
                args.extend(seed.iter().copied().chain(copies));
                builder.call_external(rule, &args)
            });
            if let Some(&result) = data.results.first() {
                self.primals[result].get_or_insert(values[tape.len()]);
                if self.activity.has_shadow(result) {
                    self.define_lane(result, lane, tangent.first().copied().unwrap_or(values[values.len() - 1]));
                }
            }
        }
        Ok(())
    }

    /// Decides how an argument gets to a reverse rule. The rule may read what the argument points to, although the
    /// forward sweep has returned by then.
    fn how_to_keep(&self, arg: Value) -> Result<Kept, &'static str> {
        let (source, memory) = (self.source, self.engine.activity.memory);
        let (ty, base) = (source.ty(arg), source.base_pointer(arg));
        if !ty.is_pointer() || source.is_object(base) || source.as_constant(base).is_some() {
            return Ok(Kept::Value);
        }
        if let Some(alloca @ &Op::Alloca { ty: element, count, .. }) = source.definition(base).map(|data| &data.op) {
            let size = self.builder.module.data_layout().size(element) * count;
            let fits = (1..=LARGEST_SLOT).contains(&size) && source.ty(base) == ty;
            return if fits { Ok(Kept::Slot(alloca.clone(), ty)) } else { Err("it is given a large stack slot") };
        }
        let is_temporary =
            |op: &Op| matches!(op, Op::Alloca { .. }) || matches!(op.meaning(), Some(Meaning::Release(_)));
        let has_temporaries = memory.program.values().any(|f| f.all_insts().any(|inst| is_temporary(&f[inst].op)));
        let id = self.activity.function;
        let is_callers =
            id == FunctionId::FIRST && source.params.contains(&base) && !memory.sccs[memory.scc_of(id)].recursive;
        if is_callers || !has_temporaries {
            Ok(Kept::Address(ty))
        } else {
            Err("it is given memory that may be gone when the reverse sweep runs")
        }
    }

    fn keep(&mut self, value: Value, how: &Kept) -> Vec<Value> {
        let (word, builder) = (self.builder.word_type(), &mut self.builder);
        match *how {
            Kept::Address(_) => vec![builder.cast(LLVMPtrToInt, value, word)],
            Kept::Slot(Op::Alloca { ty, count, .. }, _) => {
                let (slot, size) = (builder.base_pointer(value), builder.module.data_layout().size(ty) * count);
                let contents =
                    builder.load(builder.context().int(8 * size as u32), slot, Access::new(AliasClass::Unknown, 1));
                let [address, start] = [value, slot].map(|pointer| builder.cast(LLVMPtrToInt, pointer, word));
                vec![contents, builder.binary(LLVMSub, address, start)]
            }
            _ => vec![value],
        }
    }
}

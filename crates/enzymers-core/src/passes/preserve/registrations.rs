//! Registrations: globals whose names hold a marker, and Fortran's calls.

use super::{
    by_value::Rule,
    constants::{c_string, innermost, members},
    marks::Edit,
};
use crate::{
    Code, Diagnostic,
    llvm::{Function, Module, Value},
    passes::{Result, decimal, diagnostic::describe},
};

const GRADIENT: &str = "__enzyme_register_gradient";

/// Each rule marker, with the kinds of metadata that its rules become.
const RULE_MARKERS: [(&str, &[&str]); 3] = [
    ("__enzyme_register_derivative", &["enzyme_derivative"]),
    (GRADIENT, &["enzyme_augment", "enzyme_gradient"]),
    ("__enzyme_register_splitderivative", &["enzyme_augment", "enzyme_splitderivative"]),
];

pub fn plan_globals(module: &Module, edits: &mut Vec<Edit>) -> Result<()> {
    for global in module.globals() {
        let found = Registration(global).read()?;
        if !found.is_empty() {
            if let Some(alias) = alias_of(global) {
                let message = format!("a registration is erased, so it cannot have the alias {}", describe(alias));
                return Err(Diagnostic::new(Code::P4, message).at(global));
            }
            edits.extend(found);
            edits.push(Edit::EraseGlobal(global));
        }
    }
    Ok(())
}

fn alias_of(constant: Value) -> Option<Value> {
    constant.each_user().find_map(|user| match user.expression_opcode() {
        Some(_) => alias_of(user),
        None => user.is_alias().then_some(user),
    })
}

pub fn plan_fortran_calls(module: &Module, edits: &mut Vec<Edit>) -> Result<()> {
    for marker in module.functions().into_iter().filter(|f| f.name().starts_with("f__enzyme_function_like")) {
        let mut seen = rustc_hash::FxHashSet::default();
        let users = marker.users().into_iter().rev().filter_map(Value::as_instruction);
        for call in users.filter(|&user| user.called_function() == Some(marker) && seen.insert(user)) {
            let alias = Registration(*call).fortran(&call.arguments());
            edits.push(alias.map_err(|error| error.inside(call.block().function()))?);
            edits.push(Edit::EraseCall(call));
        }
    }
    Ok(())
}

/// The global or the call that registers something.
struct Registration(Value);

impl Registration {
    fn wrong_kind(&self, operand: Value, expected: &str) -> Diagnostic {
        let message = format!("expected {expected} in a registration, found {}", describe(innermost(operand)));
        Diagnostic::new(Code::P2, message).at(self.0)
    }

    fn wrong_shape(&self, expected: &str) -> Diagnostic {
        Diagnostic::new(Code::P4, format!("this registration needs {expected}")).at(self.0)
    }

    fn function(&self, operand: Value) -> Result<Function> {
        innermost(operand).as_function().ok_or_else(|| self.wrong_kind(operand, "a function"))
    }

    fn text(&self, operand: Value) -> Result<String> {
        c_string(operand).ok_or_else(|| self.wrong_kind(operand, "a C string"))
    }

    /// The edits that a global asks for. There are none if it is not a registration, or is one that is ignored.
    fn read(&self) -> Result<Vec<Edit>> {
        let name = self.0.name();
        if let Some((marker, kinds)) = RULE_MARKERS.into_iter().find(|(marker, _)| name.contains(marker)) {
            return Ok(vec![self.rules(kinds, marker == GRADIENT)?]);
        }
        let Some(value) = self.0.initializer() else { return Ok(Vec::new()) };
        let target = || self.function(value);
        Ok(if name.contains("__enzyme_inactive_global") {
            let variable = Some(innermost(value)).filter(|variable| variable.is_global_variable());
            let variable = variable.ok_or_else(|| self.wrong_kind(value, "a global variable"))?;
            vec![Edit::Metadata(variable, "enzyme_inactive", None)]
        } else if name.contains("__enzyme_inactivefn") {
            vec![Edit::Deactivate(target()?), Edit::Pin(target()?)]
        } else if name.contains("__enzyme_inactivenoblockfn") {
            vec![Edit::Deactivate(target()?)]
        } else if name.contains("__enzyme_sparse_accumulate") {
            vec![Edit::Flag(target()?, "enzyme_sparse_accumulate"), Edit::Pin(target()?)]
        } else if name.contains("__enzyme_nofree") {
            vec![Edit::Flag(target()?, "nofree"), Edit::Pin(target()?)]
        } else if name.contains("__enzyme_function_like") {
            self.function_like(&name, value)?.into_iter().collect()
        } else if name.contains("__enzyme_allocation_like") {
            self.allocation_like(value)?
        } else {
            Vec::new()
        })
    }

    fn rules(&self, kinds: &[&'static str], takes_options: bool) -> Result<Edit> {
        let count = 1 + kinds.len();
        let operands = self.0.initializer().and_then(members).filter(|operands| operands.len() >= count);
        let operands = operands.ok_or_else(|| self.wrong_shape(&format!("an aggregate of {count} functions")))?;
        let function = self.function(operands[0])?;
        let read = || {
            let options = operands[count..].iter().filter(|_| takes_options);
            let by_reference = options.map(|&option| self.by_reference(option)).collect::<Result<Vec<_>>>()?;
            let rule = |(&kind, &operand)| Ok((kind, Rule::new(self.function(operand)?, &by_reference)?));
            kinds.iter().zip(&operands[1..]).map(rule).collect::<Result<Vec<_>>>()
        };
        let rules = read().map_err(|error| if error.function.is_none() { error.inside(function) } else { error })?;
        Ok(Edit::Rules(function, rules))
    }

    fn by_reference(&self, option: Value) -> Result<usize> {
        let text = c_string(option);
        text.as_ref().and_then(|text| decimal(text.strip_prefix("byref_")?)).ok_or_else(|| {
            let found = text.map_or_else(|| describe(innermost(option)), |text| format!("{text:?}"));
            Diagnostic::new(Code::P5, format!("expected the gradient option \"byref_N\", found {found}")).at(self.0)
        })
    }

    fn function_like(&self, name: &str, value: Value) -> Result<Option<Edit>> {
        let suffix = name.rsplit_once("__enzyme_function_like__").map(|(_, suffix)| suffix);
        match (members(value).as_deref(), suffix) {
            (Some(&[target, text, ..]), _) => Edit::alias(self.function(target)?, &self.text(text)?, self.0).map(Some),
            (Some(&[target]), Some(suffix)) => Edit::alias(self.function(target)?, suffix, self.0).map(Some),
            (Some(_), _) => Err(self.wrong_shape("a function and a C string")),
            (None, Some(suffix)) => innermost(value).as_function().map(|f| Edit::alias(f, suffix, self.0)).transpose(),
            (None, None) => Ok(None),
        }
    }

    fn allocation_like(&self, value: Value) -> Result<Vec<Edit>> {
        let [allocate, index, text, free] = members(value).unwrap_or_default()[..] else {
            return Err(self.wrong_shape("exactly a function, an index, a C string and a function"));
        };
        let (allocate, free) = (self.function(allocate)?, self.function(free)?);
        let number = if innermost(index).is_zero() { Some(0) } else { innermost(index).as_int() };
        let number = number.filter(|&n| n >= 0).ok_or_else(|| self.wrong_kind(index, "an argument's index"))?;
        Ok(vec![
            Edit::Text(allocate, "enzyme_allocator", number.to_string()),
            Edit::Text(allocate, "enzyme_deallocator", self.text(text)?),
            Edit::Metadata(*allocate, "enzyme_deallocator_fn", Some(free)),
            Edit::Pin(allocate),
            Edit::Pin(free),
        ])
    }

    fn fortran(&self, arguments: &[Value]) -> Result<Edit> {
        let [target, label] = *arguments else { return Err(self.wrong_shape("two arguments")) };
        let global = Some(innermost(label)).filter(|global| global.is_global_value()).map(Value::name);
        let name = global.as_ref().and_then(|name| name.strip_prefix("enzyme_math_"));
        let name = name.ok_or_else(|| self.wrong_kind(label, "a global named enzyme_math_NAME"))?;
        Edit::alias(self.function(target)?, name, self.0)
    }
}

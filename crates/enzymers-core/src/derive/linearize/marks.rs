//! What linearisation tells reverse mode about a function, beyond which of its instructions are linear.
//!
//! Some work in the reverse sweep is not the transpose of any linear instruction: freeing a shadow, repeating a GPU
//! barrier, or calling a reverse rule. For those, linearisation emits a [`Placeholder`], a call of an empty function
//! whose reverse sweep is written by hand. Reverse mode treats it as any other call, and tapes or recomputes its
//! arguments.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::{Linearizer, Referent, Role};
use crate::{
    Frame, Refusal,
    derive::Host,
    facts,
    ir::{Builder, Callee, Function, FunctionId, Inst, Meaning, Op, Value, Values},
    llvm::{Position, Type},
};

/// A call that does nothing in the forward sweep, and stands for another in the reverse sweep.
pub struct Placeholder {
    pub forward: FunctionId,
    pub reverse: FunctionId,
    pub params: Vec<Role>,
    pub results: Vec<Role>,
}

#[derive(Default)]
pub struct Marks {
    pub placeholders: Vec<Placeholder>,
    /// Results of calls that are to be repeated and not taped.
    pub recomputed: EntitySet<Value>,
    /// Calls of rules that belong to the push sweep of split forward mode.
    pub split_rules: EntitySet<Inst>,
    /// No two threads read the same element: anywhere in the function, or through these parameters.
    pub elementwise: bool,
    pub elementwise_shadows: EntitySet<Value>,
    /// On a device, the results of loads from memory that is still allocated after the forward sweep.
    pub lasting: EntitySet<Value>,
    /// The pointers to shadows whose floats are adjoints.
    pub to_adjoints: EntitySet<Value>,
    /// What the parameters that are not objects point to, where the front end has said so.
    pub referents: FxHashMap<Value, Referent>,
    /// The function may call itself, so its frames should be small.
    pub recursive: bool,
    /// A chain of calls that leads to the function, innermost first.
    pub callers: Vec<Frame>,
}

impl Linearizer<'_, '_, '_> {
    /// Runs once the parameters are defined.
    pub(super) fn mark_signature(&mut self) {
        self.out.marks.callers = self.engine.host.callers.clone();
        let Some(origin) = self.source.origin else { return };
        self.out.marks.elementwise = origin.has_attribute(Position::Function, facts::ELEMENTWISE);
        let mut params = self.source.params.iter();
        for (index, ty) in origin.signature().parameters().into_iter().enumerate() {
            let is_marked = origin.has_attribute(Position::Parameter(index), facts::ELEMENTWISE);
            for &param in params.by_ref().take(self.builder.module.data_layout().leaves(ty).len()).filter(|_| is_marked)
            {
                for &shadow in &self.lanes[param] {
                    self.out.marks.elementwise_shadows.insert(shadow);
                }
            }
        }
        if self.engine.options.check_nan && self.engine.options.mode.is_reverse() {
            self.check_parameter_adjoints();
        }
    }

    /// Checks the adjoints of the parameters for NaN. Every other adjoint is checked at the instruction that defines
    /// its tangent, and a parameter has no such instruction.
    fn check_parameter_adjoints(&mut self) {
        let source = self.source;
        let mut origins = source.all_insts().filter_map(|inst| source[inst].origin);
        self.builder.origin = origins.find(|origin| origin.location().is_some());
        for &param in source.params.iter().filter(|&&param| source.ty(param).is_float()) {
            let tangents = self.lanes[param].clone();
            if !tangents.is_empty() {
                let error = self.engine.host.error(&mut self.builder, Refusal::NotANumber);
                self.for_lanes(param, |this, lane| {
                    this.builder.value(Op::CheckNan, &[tangents[lane], error], source.ty(param))
                });
            }
        }
    }

    /// Runs after a call is linearised.
    pub(super) fn mark_recomputed(&mut self, inst: Inst) {
        let data = &self.source[inst];
        let (Some(call), &[result], true) =
            (data.op.as_call(), &data.results[..], self.engine.options.mode.is_reverse())
        else {
            return;
        };
        let callee = match call.callee {
            Callee::Defined(id) => self.engine.activity.memory.program[id].origin,
            Callee::External(callee) => Some(callee),
            Callee::Indirect => None,
        };
        let is_marked = callee.is_some_and(|callee| callee.has_attribute(Position::Function, facts::RECOMPUTE))
            || call.template.is_some_and(|call| call.has_attribute(Position::Function, facts::RECOMPUTE));
        let is_pointer = |value: Value| self.source.ty(value).is_pointer();
        if !is_marked || is_pointer(result) {
            return;
        }
        // A forward sweep writes the tape, so it cannot be repeated. The result is taken from a call of the original
        // function instead, which is safe if no pointer is passed to it.
        if self.activity.callee(inst).is_some() || call.meaning == Meaning::Ruled {
            if data.args.iter().any(|&arg| is_pointer(arg)) {
                return;
            }
            self.copy_primal(inst);
        }
        let result = self.primal(result);
        self.out.marks.recomputed.insert(result);
    }

    /// Emits a [`Placeholder`], so that the reverse sweep runs the code that `build` makes when it gets back to this
    /// point.
    ///
    /// `build` is given the values of `kept`, and the adjoints of results of these types. It returns the adjoints of
    /// `tangents`. This function returns the results' tangents.
    pub(super) fn in_reverse(
        &mut self,
        kept: &[Value],
        tangents: &[Value],
        result_types: &[Type],
        build: impl FnOnce(&mut dyn Host, &mut Builder, &[Value], &[Value]) -> Values,
    ) -> Values {
        let (mut forward, mut reverse) = (Function::inlined("placeholder"), Function::inlined("in_reverse"));
        for &value in kept {
            forward.add_param(self.builder.ty(value));
        }
        Builder::new(&mut forward, self.builder.module).ret(&[]);
        let copies: Values = kept.iter().map(|&value| reverse.add_param(self.builder.ty(value))).collect();
        let seeds: Values = result_types.iter().map(|&ty| reverse.add_param(ty)).collect();
        let builder = &mut Builder::new(&mut reverse, self.builder.module);
        let adjoints = build(self.engine.host, builder, &copies, &seeds);
        builder.ret(&adjoints);

        let program = &mut self.engine.host.program;
        let (forward, reverse) = (program.push(forward), program.push(reverse));
        let (replayed, tangent) = (Role::Shadow { lane: 0, replayed: true }, Role::Tangent { lane: 0 });
        let params = [vec![replayed; kept.len()], vec![tangent; tangents.len()]].concat();
        let results = vec![tangent; result_types.len()];
        self.out.marks.placeholders.push(Placeholder { forward, reverse, params, results });
        self.builder.call(forward, &[kept, tangents].concat(), result_types)
    }
}

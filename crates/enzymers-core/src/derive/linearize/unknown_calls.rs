//! Calls of C functions that have no derivative, with arguments that the analysis finds active.
//!
//! That need not mean that they are. A node's floats are active as a whole, so a literal is active if it shares a
//! struct with an active float. In an open-world derivative so is every mutable constant. The host therefore tests such
//! arguments as the program runs, and refuses only those that turn out to have a derivative:
//!
//! ```text
//! r = call norm(n, elements of a, x)     =>     require_constant(a, box x; da, box dx)
//!                                               r = call norm(n, elements of a, x)
//! ```
//!
//! An argument that cannot be handed over as an object is refused whenever the call is reached.

use super::{Linearizer, calls::is_float_free};
use crate::{
    Refusal,
    derive::BoxedCallee,
    facts::abi::space,
    ir::{Inst, Meaning, Op, Value},
};

impl Linearizer<'_, '_, '_> {
    pub(super) fn unknown_call(&mut self, inst: Inst, name: &str) {
        let data = &self.source[inst];
        let is_active =
            |&arg: &Value| self.activity.has_shadow(arg) && !(self.source.ty(arg).is_pointer() && is_float_free(data));
        let arguments = data.op.as_call().map_or(&[][..], |call| call.arguments(&data.args));
        let active: Vec<Value> = arguments.iter().copied().filter(is_active).collect();
        if active.is_empty() {
            return self.opaque_call(inst, None);
        }
        let refusal = Refusal::NoRule(name.to_owned());
        let can_test = self.engine.host.can_require_constants() && self.is_from_julia();
        let tested: Option<Vec<Value>> = active.iter().map(|&arg| self.testable(arg).filter(|_| can_test)).collect();
        let Some(tested) = tested else { return self.opaque_call(inst, Some(refusal)) };
        self.require_constant(&tested, refusal);
        self.opaque_call(inst, None);
    }

    pub(super) fn require_constant(&mut self, tested: &[Value], refusal: Refusal) {
        self.hand_to_host(BoxedCallee::RequireConstant(refusal), tested);
    }

    /// Makes a boxed call on these floats and objects and on their shadows, which has no result.
    pub(super) fn hand_to_host(&mut self, callee: BoxedCallee, tested: &[Value]) {
        let mut all = Vec::new();
        for lane in [None].into_iter().chain((0..self.width()).map(Some)) {
            all.extend(tested.iter().map(|&value| self.boxed(value, lane)));
        }
        self.call_host(callee, false, &all);
    }

    /// The float itself, or the object that a pointer points into.
    fn testable(&self, argument: Value) -> Option<Value> {
        let (source, ty) = (self.source, self.source.ty(argument));
        if !ty.is_pointer() {
            return (ty == ty.scalar() && matches!(self.builder.size_of(ty), 4 | 8)).then_some(argument);
        }
        let base = source.base_pointer(argument);
        let owner = match source.definition(base).filter(|_| !source.is_object(base)) {
            Some(data) if matches!(data.op, Op::Load(access) if access.class.is_header()) => data.args[0],
            Some(data) if matches!(data.op.meaning(), Some(Meaning::Address | Meaning::Loaded)) => data.args[0],
            _ => base,
        };
        let owner = source.base_pointer(owner);
        // Elsewhere an object with a shadow is nearly always active, and C might read it later by the same address.
        let is_in_doubt = self.engine.activity.open_world && !self.lanes[owner].is_empty();
        (is_in_doubt && (source.is_object(owner) || source.as_object(owner).is_some())).then_some(owner)
    }

    /// A float or an object as a box, or one lane of it.
    fn boxed(&mut self, value: Value, lane: Option<usize>) -> Value {
        match (lane, self.source.ty(value).is_float()) {
            (None, false) => {
                let object = self.primal(value);
                self.builder.in_space(object, space::OBJECT)
            }
            (Some(lane), false) => match self.source.as_object(value) {
                Some(constant) => self.constant_shadows[&constant.index][lane],
                None => self.lane(value, lane),
            },
            (None, true) => {
                let float = self.primal(value);
                self.new_box(float)
            }
            (Some(lane), true) => self.in_lane(lane, |this| this.box_tangent(value, lane)),
        }
    }
}

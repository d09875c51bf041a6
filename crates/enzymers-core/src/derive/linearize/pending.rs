//! Loads from shadows that the host fills in on demand.
//!
//! In an [open-world](crate::analysis::Activity::open_world) derivative every mutable constant has a shadow. So that a
//! data set of many objects costs only as much as is read of it, the host may leave the pointers in the shadow of an
//! array null. Such an element is *pending*, and stands for the temporary shadow of what the array has there:
//!
//! ```text
//! row = load data[i]     =>     row  = load data[i]
//!                               drow = load ddata[i]
//!                               if drow == null and row != null { drow = pending_shadow(row); store drow, ddata[i] }
//! ```
//!
//! Stores need no change: one that is mirrored replaces a pending element like any other. Pointers are never copied as
//! bytes, so a null cannot move to the shadow of another array.

use super::Linearizer;
use crate::{
    Mode, Options, Refusal,
    analysis::Activity,
    derive::{call_helper, tape::rarely, write_barrier},
    facts::abi::space,
    ir::{Access, AliasClass, Function, Inst, Op, Value},
    llvm::{IntPredicate::LLVMIntNE, Opcode::LLVMAnd},
};

/// Whether a derivative tests for pending elements. A push sweep could not, since it does not have the array. A nested
/// derivative shares its shadows with those of rules, which are not open-world.
pub fn allows_pending_elements(activity: &Activity, options: &Options) -> bool {
    activity.open_world && options.mode != Mode::SplitForward && !options.levels.is_nested()
}

impl Linearizer<'_, '_, '_> {
    pub(super) fn may_load_pending(&self, inst: Inst) -> bool {
        let (source, data) = (self.source, &self.source[inst]);
        let Op::Load(access) = data.op else { return false };
        let is_element = access.class == AliasClass::Elements
            || access.class == AliasClass::Unknown && source.address_space(data.args[0]) == Some(space::LOADED);
        is_element
            && source.is_object(data.result())
            && !access.float_free
            && allows_pending_elements(self.engine.activity, self.engine.options)
            && self.is_from_julia()
            && self.activity.escapes(data.args[0])
            && self.activity.is_shadowed(data.args[0])
            && self.activity.is_shadowed(data.result())
    }

    /// Whether a pending element may be looked up while the result of an allocation is still being filled in. The
    /// lookup may collect.
    pub(super) fn precedes_pending_load(&self, allocation: Inst) -> bool {
        let insts = &self.source.blocks[self.source[allocation].block];
        self.engine.activity.open_world
            && insts.iter().skip_while(|&&inst| inst != allocation).any(|&inst| self.may_load_pending(inst))
    }

    /// One lane of a load that `may_load_pending`.
    pub(super) fn load_element_shadow(&mut self, load: Inst, access: Access, lane: usize) -> Value {
        let (element, address) = (self.primal(self.source[load].result()), self.lane(self.source[load].args[0], lane));
        // The original load may promise that its result is not null.
        let loaded = self.builder.load(self.builder.object_type(), address, Access { inherits_facts: false, ..access });
        let error = self.engine.host.error(&mut self.builder, Refusal::ShadowLags);
        // Without the array there can be no write barrier, so the element is then looked up at each load.
        let slot = self.parent_object(address).map(|array| [array, address]);
        let args: Vec<Value> = [element, loaded, error].into_iter().chain(slot.into_iter().flatten()).collect();
        let address_space = slot.and_then(|_| self.builder.address_space(address));
        let mut helper = Function::inlined(&format!("element_shadow.{lane}.{}", address_space.map_or(-1, i64::from)));
        helper.result_types = vec![self.builder.object_type()];
        call_helper(self.engine.host, &mut self.builder, helper, &args, |host, builder, params| {
            let (null, is_missing) = (builder.zero(builder.object_type()), builder.is_zero(params[1]));
            let is_assigned = builder.compare_ints(LLVMIntNE, params[0], null);
            let is_pending = builder.binary(LLVMAnd, is_missing, is_assigned);
            let is_pending = rarely(builder, is_pending);
            let [look_up, done] = [(); 2].map(|()| builder.function.add_block());
            builder.branch(is_pending, look_up, done);
            builder.within(done, |builder| builder.ret(&[params[1]]));
            builder.block = look_up;
            let shadow = host.pending_shadow(builder, params[0], lane, params[2]);
            if let [array, address] = params[3..] {
                builder.store(shadow, address, Access::new(AliasClass::Unknown, 8));
                write_barrier(host, builder, array, shadow);
            }
            builder.ret(&[shadow]);
        })[0]
    }
}

//! The intrinsics of Julia's compiler and the C functions of its runtime that the core knows.

/// What such a function does. Several functions may do the same.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Symbol {
    /// Returns the running task's state.
    TaskState,
    AllocateObject,
    /// Allocates a `Memory` and leaves its length unset.
    AllocateMemory,
    /// Allocates an object that holds no derivative yet.
    AllocateInactive,
    WrapArray,
    WrapMemory,
    BoxFloat32,
    BoxFloat64,
    BoxInt64,
    /// Ties a pointer to elements to the `Memory` that owns them.
    Loaded,
    AddressOfObject,
    WriteBarrier,
    BeginPreserve,
    EndPreserve,
    Safepoint,
    /// Calls an entry point, such as the next three, with a list of boxed arguments.
    CallBoxed,
    ApplyGeneric,
    GetFieldBuiltin,
    SimpleVectorBuiltin,
    /// Runs a given method instance on a function and an array of boxed arguments.
    Invoke,
    /// Reads a field whose index is known only at run time, and counts from zero.
    GetNthField,
    EnterHandler,
    /// Leaves handlers after a throw, and restores the task's state.
    PopHandler,
    /// Leaves handlers when nothing was thrown.
    PopHandlerWithoutThrow,
    /// The depth of the task's stack of exceptions.
    ExceptionDepth,
    /// Ends a `catch` block.
    RestoreExceptionStack,
    CurrentException,
    /// Throws its argument.
    Throw,
    /// Throws the current exception again.
    Rethrow,
    /// Makes an exception and throws it.
    Fail,
    /// The type tag of an object.
    TypeOf,
    /// Its result depends on its arguments alone.
    Query,
    /// It has no derivative, returns no mutable object, and writes nothing that the program reads.
    Harmless,
}

/// Each row has the functions of one kind and one [shape](shape_of), or no shape if the core relies on none.
/// Where the core makes a call of some kind, it calls the first function of that kind.
#[rustfmt::skip]
const SYMBOLS: &[(Symbol, Option<&str>, &[&str])] = {
    use Symbol::*;
    &[
        (TaskState, Some("r"), &["julia.get_pgcstack"]),
        (AllocateObject, Some("orwo"), &["julia.gc_alloc_obj"]),
        (AllocateMemory, Some("orwp"), &["jl_alloc_genericmemory_unchecked"]),
        (AllocateInactive, None, &[
            "jl_alloc_genericmemory", "ijl_alloc_string", "ijl_pchar_to_string", "ijl_cstr_to_string",
        ]),
        (WrapArray, Some("ooron"), &["ijl_ptr_to_array"]),
        (WrapArray, Some("oorwn"), &["ijl_ptr_to_array_1d"]),
        (WrapMemory, Some("oorwn"), &["jl_ptr_to_genericmemory"]),
        (BoxFloat32, Some("of"), &["ijl_box_float32"]),
        (BoxFloat64, Some("og"), &["ijl_box_float64"]),
        (BoxInt64, Some("ow"), &["ijl_box_int64"]),
        (Loaded, Some("lor"), &["julia.gc_loaded"]),
        (AddressOfObject, Some("rd"), &["julia.pointer_from_objref"]),
        (WriteBarrier, Some("vo."), &["julia.write_barrier"]),
        (BeginPreserve, Some("t."), &["llvm.julia.gc_preserve_begin"]),
        (EndPreserve, Some("vt"), &["llvm.julia.gc_preserve_end"]),
        (Safepoint, None, &["julia.safepoint"]),
        (CallBoxed, Some("oro."), &["julia.call"]),
        (CallBoxed, Some("oroo."), &["julia.call2"]),
        (CallBoxed, Some("orp."), &["julia.call3"]),
        (ApplyGeneric, None, &["ijl_apply_generic"]),
        (GetFieldBuiltin, None, &["jl_f_getfield"]),
        (SimpleVectorBuiltin, None, &["jl_f_svec"]),
        (Invoke, None, &["ijl_invoke"]),
        (GetNthField, Some("oow"), &["ijl_get_nth_field", "ijl_get_nth_field_checked", "ijl_get_nth_field_noalloc"]),
        (EnterHandler, Some("hr"), &["julia.except_enter"]),
        (EnterHandler, Some("vrr"), &["ijl_enter_handler"]),
        (PopHandler, Some("vri"), &["ijl_pop_handler"]),
        (PopHandlerWithoutThrow, Some("vri"), &["ijl_pop_handler_noexcept"]),
        (ExceptionDepth, None, &["ijl_excstack_state"]),
        (RestoreExceptionStack, None, &["ijl_restore_excstack"]),
        (CurrentException, Some("or"), &["ijl_current_exception"]),
        (Throw, Some("vc"), &["ijl_throw"]),
        (Throw, Some("vp"), &["ijl_rethrow_other"]),
        (Rethrow, Some("v"), &["ijl_rethrow"]),
        (Fail, None, &["ijl_typeassert"]),
        (TypeOf, None, &["julia.typeof"]),
        (Harmless, None, &[
            "julia.gcroot_flush", "julia.write_barrier_binding", "jl_egal__unboxed", "ijl_egal__bitstag", "ijl_egal",
            "ijl_isa", "ijl_subtype", "ijl_types_equal", "ijl_object_id", "ijl_object_id_", "jl_type_hash",
            "ijl_boundp", "ijl_field_index", "jl_field_isdefined_checked", "ijl_stored_inline", "ijl_gc_queue_root",
            "ijl_gc_collect", "ijl_gc_safepoint", "ijl_hrtime", "ijl_string_ptr", "ijl_symbol_n",
            "jl_f_donotdelete", "ijl_get_world_counter", "ijl_lazy_load_and_lookup", "ijl_load_and_lookup", "ijl_is_const",
            "ijl_box_int8", "ijl_box_uint8", "ijl_box_int16", "ijl_box_uint16", "ijl_box_int32", "ijl_box_uint32",
            "ijl_box_uint64", "ijl_box_char", "ijl_box_ssavalue", "jl_get_fieldtypes", "ijl_type_unionall",
            "jl_typeof", "ijl_enter_threaded_region", "ijl_exit_threaded_region", "ijl_in_threaded_region",
            "ijl_set_task_tid", "ijl_set_task_threadpoolid", "ijl_get_task_tid", "ijl_get_task_threadpoolid",
            "memhash", "memhash_seed", "jl_eqtable_nextind", "jl_idset_peek_bp",
        ]),
    ]
};

/// The runtime exports most functions twice, as `jl_name` and as `ijl_name`. This is the first form.
pub fn plain_name(name: &str) -> &str {
    name.strip_prefix('i').filter(|rest| rest.starts_with("jl_")).unwrap_or(name)
}

fn row(name: &str) -> Option<(Symbol, Option<&'static str>)> {
    let name = plain_name(name);
    SYMBOLS.iter().find(|row| row.2.iter().any(|known| plain_name(known) == name)).map(|row| (row.0, row.1))
}

/// The result and then the parameters of a function, with a letter for each.
///
/// `r`, `o`, `d`, `c` and `l` are raw, object, interior, callee-rooted and loaded [pointers](super::space), and `p` is
/// any pointer. `i` and `w` are integers of 32 and 64 bits, and `n` is any integer. `f` and `g` are a `float` and a
/// `double`, `t` is a token, `v` is nothing and `*` is that or a pointer. `h` is `{ i32, ptr }`. A final `.` stands
/// for more arguments.
pub fn shape_of(name: &str) -> Option<&'static str> {
    row(name)?.1
}

/// The C functions that the running Julia must export. Its intrinsics are not symbols of any library.
pub fn runtime_symbols() -> impl Iterator<Item = &'static str> {
    SYMBOLS.iter().flat_map(|row| row.2).copied().filter(|name| !name.contains('.'))
}

/// Whether this is the entry point of a built-in function, such as `getfield`.
pub fn is_builtin(name: &str) -> bool {
    name.starts_with("jl_f_")
}

/// Whether the builtin function with this entry point calls a function that it is given.
pub fn calls_its_argument(name: &str) -> bool {
    ["jl_f__apply_iterate", "jl_f_invoke", "jl_f_invokelatest", "jl_f_invoke_in_world"].contains(&name)
}

/// The C function whose address a global variable holds, once the first `ccall` has looked it up.
pub fn lazily_bound_name(variable: &str) -> Option<&str> {
    let slot = variable.strip_prefix("jlplt_").and_then(|rest| rest.strip_suffix("_got"));
    let numbered = slot.or(variable.strip_prefix("ccall_")).or(variable.strip_prefix("libname_"))?;
    Some(numbered.rsplit_once('_')?.0)
}

impl Symbol {
    pub fn of(name: &str) -> Option<Self> {
        let name = plain_name(name);
        match row(name) {
            Some((symbol, _)) => Some(symbol),
            None if name.starts_with("jl_") && name.ends_with("_error") => Some(Self::Fail),
            None if name.starts_with("jl_bounds_error") => Some(Self::Fail),
            None if name.starts_with("julia.cpu.") => Some(Self::Query),
            None => None,
        }
    }

    /// The function to call for this.
    pub fn name(self) -> &'static str {
        SYMBOLS.iter().find(|row| row.0 == self).expect("a row for each kind").2[0]
    }

    pub fn is(self, name: &str) -> bool {
        Self::of(name) == Some(self)
    }

    pub fn pops_handlers(self) -> bool {
        matches!(self, Self::PopHandler | Self::PopHandlerWithoutThrow)
    }
}

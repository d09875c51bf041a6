# The private names of Julia's library that other modules use, as `Compat.name`. Most are functions that have an entry
# in a rule table. Where a version of Julia lacks one, define it here for that version.

const PRIVATE_NAMES = Pair{Module, String}[
    # Mathematics and ranges
    Base => "_cpow _extrema_rf decompose fma_emulated truncbits truncmask uinttype",
    Base => "TwicePrecision _convertSRL _exp_allowing_twice64 _log_twice64_unchecked div12",
    Base => "range_start_step_length range_start_stop_length range_step_stop_length",
    Base.Math => "_exponent_finite_nonzero _hypot exp_fast exp2_fast exp10_fast",
    Base.FastMath => "rem_fast sign_fast",
    Random => "gen_rand mt_pop!",
    # Collections
    Base => "FastContiguousSubArray ReshapedUnitRange _unsetindex! ht_keyindex isslotfilled unsafe_crc32c wrap",
    Base.Sort => "DefaultStable DefaultUnstable IEEEFloatOptimization _sort!",
    # Text and logging
    Base => "AbstractCmd LibuvStream _assert_tostring fixup_stdlib_path print_to_string",
    Base.Ryu => "writeexp writefixed writeshortest",
    Base.CoreLogging => "_invoked_shouldlog current_logger_for_env handle_message_nothrow logging_error",
    # Tasks
    Base => "GenericCondition IntrusiveLinkedList _wait get_task_tls sync_end task_result",
    Base.ScopedValues => "Scope",
    Threads => "_spawn_set_thrpool threading_run",
    # Layouts
    Base => "DataTypeFieldDesc aligned_sizeof datatype_haspadding datatype_layoutsize signature_type typesof",
    # The running process
    Base =>
        "JLOptions _include gc_bytes gc_live_bytes generating_output libllvm_path libllvm_version parsed_toml tls_world_age",
    # IR
    Core => "Box PhiCNode UpsilonNode",
    # Builtins
    Core =>
        "_apply_iterate _call_in_world_total _compute_sparams _expr _svec_ref _typevar current_scope throw_methoderror",
]

for (scope, list) in PRIVATE_NAMES, name in Symbol.(split(list))
    isdefined(scope, name) || refuse_julia("`$scope.$name`")
    @eval const $name = $scope.$name
end

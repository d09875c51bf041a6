@variable = global i8 0
declare void @f()

; CASE: enzyme_inactive_on_a_variable
; RUN-STABLE: --passes=preserve-nvvm
; check: @variable = global i8 0, !enzyme_inactive !0
; check: !0 = !{}
@text = constant [16 x i8] c"enzyme_inactive\00"
@llvm.global.annotations = appending global [1 x { ptr, ptr }] [{ ptr, ptr } { ptr @variable, ptr @text }]

; CASE: enzyme_ta_norecur_on_a_variable
; RUN-STABLE: --passes=preserve-nvvm
; check: @variable = global i8 0, !enzyme_ta_norecur !0
; check: !0 = !{}
@text = constant [18 x i8] c"enzyme_ta_norecur\00"
@llvm.global.annotations = appending global [1 x { ptr, ptr }] [{ ptr, ptr } { ptr @variable, ptr @text }]

; CASE: the_rest_is_not_recognised_on_a_variable
; RUN-UNCHANGED: --passes=preserve-nvvm
@t0 = constant [18 x i8] c"enzyme_inactivefn\00"
@t1 = constant [25 x i8] c"enzyme_inactivenoblockfn\00"
@t2 = constant [24 x i8] c"enzyme_elementwise_read\00"
@t3 = constant [23 x i8] c"enzyme_shouldrecompute\00"
@t4 = constant [25 x i8] c"enzyme_sparse_accumulate\00"
@t5 = constant [14 x i8] c"enzyme_nofree\00"
@t6 = constant [25 x i8] c"enzyme_function_like=sin\00"
@llvm.global.annotations = appending global [7 x { ptr, ptr }] [{ ptr, ptr } { ptr @variable, ptr @t0 }, { ptr, ptr } { ptr @variable, ptr @t1 }, { ptr, ptr } { ptr @variable, ptr @t2 }, { ptr, ptr } { ptr @variable, ptr @t3 }, { ptr, ptr } { ptr @variable, ptr @t4 }, { ptr, ptr } { ptr @variable, ptr @t5 }, { ptr, ptr } { ptr @variable, ptr @t6 }]

; CASE: other_entries_keep_their_place
; RUN-STABLE: --passes=preserve-nvvm
; check: [{ ptr, ptr } zeroinitializer, { ptr, ptr } { ptr @f, ptr @foreign }, { ptr, ptr } { ptr @f, ptr @f }, { ptr, ptr } zeroinitializer, { ptr, ptr } { ptr null, ptr @text }]
; check: declare void @f() nofree
; RUN-UNCHANGED: --passes=preserve-nvvm-end
@text = constant [14 x i8] c"enzyme_nofree\00"
@foreign = constant [4 x i8] c"hot\00"
@llvm.global.annotations = appending global [5 x { ptr, ptr }] [{ ptr, ptr } zeroinitializer, { ptr, ptr } { ptr @f, ptr @foreign }, { ptr, ptr } { ptr @f, ptr @f }, { ptr, ptr } { ptr @f, ptr @text }, { ptr, ptr } { ptr null, ptr @text }]

; CASE: p1_empty_name
; RUN-FAIL: --passes=preserve-nvvm
; check: error: P1
; nextln: function: @f
@text = constant [22 x i8] c"enzyme_function_like=\00"
@llvm.global.annotations = appending global [1 x { ptr, ptr }] [{ ptr, ptr } { ptr @f, ptr @text }]

; CASE: p1_no_equals_sign
; RUN-FAIL: --passes=preserve-nvvm
; check: error: P1
; nextln: function: @f
@text = constant [21 x i8] c"enzyme_function_like\00"
@llvm.global.annotations = appending global [1 x { ptr, ptr }] [{ ptr, ptr } { ptr @f, ptr @text }]

; CASE: p3_the_last_name_wins
; RUN-STABLE: --passes=preserve-nvvm
; check: warning: P3
; not: warning
; check: "enzyme_math"="cos"
@sin = constant [25 x i8] c"enzyme_function_like=sin\00"
@cos = constant [25 x i8] c"enzyme_function_like=cos\00"
@llvm.global.annotations = appending global [3 x { ptr, ptr }] [{ ptr, ptr } { ptr @f, ptr @sin }, { ptr, ptr } { ptr @f, ptr @sin }, { ptr, ptr } { ptr @f, ptr @cos }]

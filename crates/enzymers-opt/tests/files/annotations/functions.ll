; RUN-STABLE: --passes=preserve-nvvm
; check: @llvm.global.annotations = appending global [1 x { ptr, ptr }] zeroinitializer
@llvm.global.annotations = appending global [1 x { ptr, ptr }] [{ ptr, ptr } { ptr @f, ptr @text }]
declare void @g(i8)
define void @f() {
  call void @g(i8 0)
  ret void
}

; CASE: enzyme_inactive
; check: @f() noinline "enzyme_inactive" "prev_fixup" "prev_linkage"="0" {
; not: enzyme_inactive
@text = constant [16 x i8] c"enzyme_inactive\00"

; CASE: enzyme_inactivefn
; check: @f() noinline "enzyme_inactive" "prev_fixup" "prev_linkage"="0" {
; nextln: call void @g(i8 0) "enzyme_inactive"
; nextln: ret void, !enzyme_inactive
@text = constant [18 x i8] c"enzyme_inactivefn\00"

; CASE: enzyme_inactivenoblockfn
; check: @f() "enzyme_inactive" {
; nextln: call void @g(i8 0) "enzyme_inactive"
; nextln: ret void, !enzyme_inactive
@text = constant [25 x i8] c"enzyme_inactivenoblockfn\00"

; CASE: enzyme_elementwise_read
; check: @f() "enzyme_elementwise_read" {
; not: enzyme_inactive
@text = constant [24 x i8] c"enzyme_elementwise_read\00"

; CASE: enzyme_shouldrecompute
; check: @f() "enzyme_shouldrecompute" {
; not: enzyme_inactive
@text = constant [23 x i8] c"enzyme_shouldrecompute\00"

; CASE: enzyme_sparse_accumulate
; check: @f() noinline "enzyme_sparse_accumulate" "prev_fixup" "prev_linkage"="0" {
; not: enzyme_inactive
@text = constant [25 x i8] c"enzyme_sparse_accumulate\00"

; CASE: enzyme_nofree
; check: @f() nofree noinline "prev_fixup" "prev_linkage"="0" {
; not: enzyme_inactive
@text = constant [14 x i8] c"enzyme_nofree\00"

; CASE: enzyme_function_like
; check: @f() noinline "enzyme_math"="log1p" "prev_fixup" "prev_linkage"="0" {
; not: enzyme_inactive
@text = constant [27 x i8] c"enzyme_function_like=log1p\00"

; CASE: enzyme_ta_norecur
; check: @f() "enzyme_ta_norecur" {
; not: enzyme_inactive
@text = constant [18 x i8] c"enzyme_ta_norecur\00"

declare void @g(i8)
define void @f() {
  call void @g(i8 0)
  ret void
}
@sin = constant [4 x i8] c"sin\00"

; CASE: inactivefn
; RUN-STABLE: --passes=preserve-nvvm
; not: @_Z
; check: @f() noinline "enzyme_inactive" "prev_fixup" "prev_linkage"="0" {
; nextln: call void @g(i8 0) "enzyme_inactive"
; nextln: ret void, !enzyme_inactive
; RUN-STABLE: --passes=preserve-nvvm-end
; not: @_Z
; check: @f() "enzyme_inactive" {
@_Z__enzyme_inactivefn = global ptr @f

; CASE: inactivenoblockfn
; RUN-STABLE: --passes=preserve-nvvm
; not: @_Z
; check: @f() "enzyme_inactive" {
; nextln: call void @g(i8 0) "enzyme_inactive"
; nextln: ret void, !enzyme_inactive
; RUN-STABLE: --passes=preserve-nvvm-end
; not: @_Z
; check: @f() "enzyme_inactive" {
@_Z__enzyme_inactivenoblockfn = global ptr @f

; CASE: sparse_accumulate
; RUN-STABLE: --passes=preserve-nvvm
; not: @_Z
; check: @f() noinline "enzyme_sparse_accumulate" "prev_fixup" "prev_linkage"="0" {
; not: enzyme_inactive
; RUN-STABLE: --passes=preserve-nvvm-end
; not: @_Z
; check: @f() "enzyme_sparse_accumulate" {
@_Z__enzyme_sparse_accumulate = global ptr @f

; CASE: nofree
; RUN-STABLE: --passes=preserve-nvvm
; not: @_Z
; check: @f() nofree noinline "prev_fixup" "prev_linkage"="0" {
; not: enzyme_inactive
; RUN-STABLE: --passes=preserve-nvvm-end
; not: @_Z
; check: @f() nofree {
@_Z__enzyme_nofree = global ptr @f

; CASE: function_like
; RUN-STABLE: --passes=preserve-nvvm
; not: @_Z
; check: @f() noinline "enzyme_math"="sin" "prev_fixup" "prev_linkage"="0" {
; not: enzyme_inactive
; RUN-STABLE: --passes=preserve-nvvm-end
; not: @_Z
; check: @f() "enzyme_math"="sin" {
@_Z__enzyme_function_like = global [2 x ptr] [ptr @f, ptr @sin]

; CASE: function_like__first__enzyme_function_like__cos
; RUN-STABLE: --passes=preserve-nvvm
; not: @_Z
; check: @f() noinline "enzyme_math"="cos" "prev_fixup" "prev_linkage"="0" {
; not: enzyme_inactive
; RUN-STABLE: --passes=preserve-nvvm-end
; not: @_Z
; check: @f() "enzyme_math"="cos" {
@_Z__enzyme_function_like__first__enzyme_function_like__cos = global ptr @f

; CASE: inactive_global_through_casts_and_aggregates
; RUN-STABLE: --passes=preserve-nvvm
; check: @variable = addrspace(1) global i8 0, !enzyme_inactive
@variable = addrspace(1) global i8 0
@__enzyme_inactive_global = global { [1 x ptr], i8 } { [1 x ptr] [ptr addrspacecast (ptr addrspace(1) @variable to ptr)], i8 0 }

; CASE: allocation_like
; RUN-STABLE: --passes=preserve-nvvm
; check: declare void @g(i8) noinline "prev_fixup" "prev_linkage"="0"
; check: @f() noinline "enzyme_allocator"="2" "enzyme_deallocator"="-1,0" "prev_fixup" "prev_linkage"="0" !enzyme_deallocator_fn !0
; check: !0 = !{ptr @g}
@indices = constant [5 x i8] c"-1,0\00"
@__enzyme_allocation_like = global [4 x ptr] [ptr @f, ptr inttoptr (i64 2 to ptr), ptr @indices, ptr @g]

; CASE: allocation_like_with_a_null_index
; RUN-STABLE: --passes=preserve-nvvm
; check: declare void @g(i8) noinline "prev_fixup" "prev_linkage"="0"
; check: @f() noinline "enzyme_allocator"="0" "enzyme_deallocator"="-1,0" "prev_fixup" "prev_linkage"="0" !enzyme_deallocator_fn !0
; check: !0 = !{ptr @g}
@indices = constant [5 x i8] c"-1,0\00"
@__enzyme_allocation_like = global [4 x ptr] [ptr @f, ptr null, ptr @indices, ptr @g]

; CASE: uses_and_used_lists
; RUN-STABLE: --passes=preserve-nvvm
; not: @llvm.compiler.used
; check: @pointer = global ptr null
; nextln: @llvm.used = appending global [1 x ptr] [ptr @sin], section "kept"
; not: @llvm.compiler.used
@__enzyme_nofree = global ptr @f
@pointer = global ptr @__enzyme_nofree
@llvm.used = appending global [2 x ptr] [ptr @__enzyme_nofree, ptr @sin], section "kept"
@llvm.compiler.used = appending global [1 x ptr] [ptr @__enzyme_nofree], section "llvm.metadata"

; CASE: ignored
; RUN-UNCHANGED: --passes=preserve-nvvm
@__enzyme_nofree = external global ptr
@__enzyme_function_like = global ptr @f
@__enzyme_function_like__sin = global i32 1

; CASE: a_registered_function_can_still_be_rebuilt
; RUN: --passes=preserve-nvvm,enzyme-fixup-julia
; check: @rule(ptr noalias sret(double) %merged)
; check: !0 = !{ptr @rule}
@__enzyme_register_derivative = global [2 x ptr] [ptr @f, ptr @rule]
define void @rule(ptr "enzyme_sret"="double" %out) {
  ret void
}

; CASE: fortran
; RUN-STABLE: --passes=preserve-nvvm
; check: @f() noinline "enzyme_math"="log1p" "prev_fixup" "prev_linkage"="0"
; check: @main() {
; nextln: ret void
; RUN-UNCHANGED: --passes=preserve-nvvm-end
@enzyme_math_log1p = external global i32
declare void @f__enzyme_function_like_(...)
define void @main() {
  call void (...) @f__enzyme_function_like_(ptr @f, ptr @enzyme_math_log1p)
  ret void
}

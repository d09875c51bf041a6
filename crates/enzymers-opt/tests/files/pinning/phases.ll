; CASE: external
; RUN-STABLE: --passes=preserve-nvvm
; check: define $(=(?:dso_local )?)void @f() nofree noinline "prev_fixup" "prev_linkage"="0" {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: define void @f() nofree {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end<prelink>
; not: llvm.compiler.used
; check: define void @f() nofree noinline "prev_fixup"
@__enzyme_nofree = global ptr @f
define void @f() {
  ret void
}

; CASE: available_externally
; RUN-STABLE: --passes=preserve-nvvm
; check: define $(=(?:dso_local )?)void @f() nofree noinline "prev_fixup" "prev_linkage"="1" {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: define available_externally void @f() nofree {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end<prelink>
; not: llvm.compiler.used
; check: define available_externally void @f() nofree noinline "prev_fixup"
@__enzyme_nofree = global ptr @f
define available_externally void @f() {
  ret void
}

; CASE: linkonce
; RUN-STABLE: --passes=preserve-nvvm
; check: define $(=(?:dso_local )?)void @f() nofree noinline "prev_fixup" "prev_linkage"="2" {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: define linkonce void @f() nofree {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end<prelink>
; check: @llvm.compiler.used = appending global [1 x ptr] [ptr @f], section "llvm.metadata"
; check: define linkonce void @f() nofree noinline "prev_compiler_used" "prev_fixup"
@__enzyme_nofree = global ptr @f
define linkonce void @f() {
  ret void
}

; CASE: linkonce_odr
; RUN-STABLE: --passes=preserve-nvvm
; check: define $(=(?:dso_local )?)void @f() nofree noinline "prev_fixup" "prev_linkage"="3" {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: define linkonce_odr void @f() nofree {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end<prelink>
; check: @llvm.compiler.used = appending global [1 x ptr] [ptr @f], section "llvm.metadata"
; check: define linkonce_odr void @f() nofree noinline "prev_compiler_used" "prev_fixup"
@__enzyme_nofree = global ptr @f
define linkonce_odr void @f() {
  ret void
}

; CASE: weak
; RUN-STABLE: --passes=preserve-nvvm
; check: define $(=(?:dso_local )?)void @f() nofree noinline "prev_fixup" "prev_linkage"="4" {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: define weak void @f() nofree {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end<prelink>
; not: llvm.compiler.used
; check: define weak void @f() nofree noinline "prev_fixup"
@__enzyme_nofree = global ptr @f
define weak void @f() {
  ret void
}

; CASE: weak_odr
; RUN-STABLE: --passes=preserve-nvvm
; check: define $(=(?:dso_local )?)void @f() nofree noinline "prev_fixup" "prev_linkage"="5" {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: define weak_odr void @f() nofree {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end<prelink>
; not: llvm.compiler.used
; check: define weak_odr void @f() nofree noinline "prev_fixup"
@__enzyme_nofree = global ptr @f
define weak_odr void @f() {
  ret void
}

; CASE: internal
; RUN-STABLE: --passes=preserve-nvvm
; check: define $(=(?:dso_local )?)void @f() nofree noinline "prev_fixup" "prev_linkage"="7" {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: define internal void @f() nofree {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end<prelink>
; check: @llvm.compiler.used = appending global [1 x ptr] [ptr @f], section "llvm.metadata"
; check: define internal void @f() nofree noinline "prev_compiler_used" "prev_fixup"
@__enzyme_nofree = global ptr @f
define internal void @f() {
  ret void
}

; CASE: private
; RUN-STABLE: --passes=preserve-nvvm
; check: define $(=(?:dso_local )?)void @f() nofree noinline "prev_fixup" "prev_linkage"="8" {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: define private void @f() nofree {
; RUN: --passes=preserve-nvvm,preserve-nvvm-end<prelink>
; check: @llvm.compiler.used = appending global [1 x ptr] [ptr @f], section "llvm.metadata"
; check: define private void @f() nofree noinline "prev_compiler_used" "prev_fixup"
@__enzyme_nofree = global ptr @f
define private void @f() {
  ret void
}

; CASE: extern_weak
; RUN-STABLE: --passes=preserve-nvvm
; check: declare void @f() nofree noinline "prev_fixup" "prev_linkage"="9"
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: declare extern_weak void @f()
@__enzyme_nofree = global ptr @f
declare extern_weak void @f()

; CASE: inlining_attributes
; RUN-STABLE: --passes=preserve-nvvm
; check: @always() nofree noinline "prev_always_inline" "prev_fixup"
; check: @never() nofree noinline "prev_fixup" "prev_linkage"="0" "prev_no_inline"
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: @always() alwaysinline nofree {
; check: @never() nofree noinline {
@__enzyme_nofree_1 = global ptr @always
@__enzyme_nofree_2 = global ptr @never
define void @always() alwaysinline {
  ret void
}
define void @never() noinline {
  ret void
}

; CASE: a_full_pin_upgrades_a_light_one
; RUN-STABLE: --passes=preserve-nvvm
; check: @f() nofree noinline "prev_always_inline" "prev_fixup" "prev_linkage"="7" {
@__enzyme_nofree = global ptr @f
define void @f() alwaysinline "prev_always_inline" "prev_fixup" "prev_linkage"="7" {
  ret void
}

; CASE: optimisation_leaves_a_pinned_call
; RUN: --passes=preserve-nvvm,default<O2>,preserve-nvvm-end
; check: define internal double @__nv_sin(double %x)
; check: call double @__nv_sin(
define internal double @__nv_sin(double %x) alwaysinline {
  %y = fmul double %x, %x
  ret double %y
}
define double @caller() {
  %y = call double @__nv_sin(double 2.0)
  ret double %y
}

; CASE: pinned_earlier
; RUN-STABLE: --passes=preserve-nvvm-end
; check: define internal void @f() "enzyme_math"="sin" {
; RUN-STABLE: --passes=preserve-nvvm-end<prelink>
; check: [ptr @other, ptr @f], section "llvm.metadata"
; RUN: --passes=preserve-nvvm-end<prelink>,preserve-nvvm-end
; check: @llvm.compiler.used = appending global [1 x ptr] [ptr @other]
; not: "prev_
@other = global i8 0
@llvm.compiler.used = appending global [1 x ptr] [ptr @other], section "llvm.metadata"
define void @f() noinline "enzyme_math"="sin" "prev_fixup" "prev_linkage"="7" {
  ret void
}

; CASE: a_body_dropped_since_stays_external
; RUN-STABLE: --passes=preserve-nvvm-end
; check: declare void @f()
declare void @f() "prev_fixup" "prev_linkage"="1"

; CASE: p7_word
; RUN-FAIL: --passes=preserve-nvvm-end
; check: error: P7
; RUN-FAIL: --passes=preserve-nvvm-end<prelink>
; check: error: P7
declare void @f() "prev_fixup" "prev_linkage"="internal"

; CASE: p7_out_of_range
; RUN-FAIL: --passes=preserve-nvvm-end
; check: error: P7
; RUN-FAIL: --passes=preserve-nvvm-end<prelink>
; check: error: P7
declare void @f() "prev_fixup" "prev_linkage"="11"

; CASE: p7_appending
; RUN-FAIL: --passes=preserve-nvvm-end
; check: error: P7
; RUN-FAIL: --passes=preserve-nvvm-end<prelink>
; check: error: P7
declare void @f() "prev_fixup" "prev_linkage"="6"

; CASE: p7_common
; RUN-FAIL: --passes=preserve-nvvm-end
; check: error: P7
; RUN-FAIL: --passes=preserve-nvvm-end<prelink>
; check: error: P7
declare void @f() "prev_fixup" "prev_linkage"="10"

; CASE: p7_missing
; RUN-FAIL: --passes=preserve-nvvm-end
; check: error: P7
; RUN-FAIL: --passes=preserve-nvvm-end<prelink>
; check: error: P7
declare void @f() "prev_fixup"

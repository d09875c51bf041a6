declare float @callee(float, float) convergent mustprogress nocallback nofree norecurse noreturn nosync nounwind speculatable willreturn cold memory(argmem: read, inaccessiblemem: readwrite)

; CASE: gains_are_permanent
; RUN: --passes=preserve-nvvm,preserve-nvvm-end
; check: @__nv_powf(float %x, float %y) convergent mustprogress nocallback nofree norecurse noreturn nosync nounwind speculatable willreturn memory(argmem: read, inaccessiblemem: read) "enzyme_math"
define float @__nv_powf(float %x, float %y) memory(read) {
  %r = call float @callee(float %x, float %y)
  ret float %r
}

; CASE: chains_settle_in_one_run
; RUN-STABLE: --passes=preserve-nvvm
; check: @__nv_powf(float %x, float %y) convergent
define float @__nv_powf(float %x, float %y) {
  %r = call float @__nv_fmaxf(float %x, float %y)
  ret float %r
}
define float @__nv_fmaxf(float %x, float %y) {
  %r = call float @callee(float %x, float %y)
  ret float %r
}

; CASE: square_roots_are_speculatable
; RUN-STABLE: --passes=preserve-nvvm
; check: @__nv_sqrt(double %x)
; sameln: speculatable
declare double @llvm.nvvm.sqrt.rn.d(double)
define double @__nv_sqrt(double %x) {
  %r = call double @llvm.nvvm.sqrt.rn.d(double %x)
  ret double %r
}

; CASE: near_misses_gain_nothing
; RUN-STABLE: --passes=preserve-nvvm
; check: @__nv_powf(float %x, float %y) noinline "enzyme_math"
; check: @__nv_fmaxf(float %x, float %y) noinline "enzyme_math"
; check: @__nv_fminf(float %x, float %y) noinline "enzyme_math"
; check: @__nv_fmodf(float %x, float %y, ...) noinline "enzyme_math"
@counter = global i8 0
define float @__nv_powf(float %x, float %y) {
  %r = call float @callee(float %y, float %x)
  ret float %r
}
define float @__nv_fmaxf(float %x, float %y) {
  %r = call float @callee(float %x, float %y)
  ret float %x
}
define float @__nv_fminf(float %x, float %y) {
  store i8 1, ptr @counter
  %r = call float @callee(float %x, float %y)
  ret float %r
}
define float @__nv_fmodf(float %x, float %y, ...) {
  %r = call float @callee(float %x, float %y)
  ret float %r
}

; `enzyme_inactive`. Each case multiplies x by an inactive copy of itself, so the slope is x and not 2x.

; RUN-JACOBIAN:
; at: 3
; value: 9
; slopes: 3
define void @f(ptr %x, ptr %y) {
  %a = load double, ptr %x
  %b = call double @copy(double %a)
  %product = fmul double %a, %b
  store double %product, ptr %y
  ret void
}

; CASE: a function
define double @copy(double %x) "enzyme_inactive" {
  ret double %x
}

; CASE: a registered function
@__enzyme_inactivefn = global ptr @copy
define internal double @copy(double %x) alwaysinline {
  ret double %x
}

; CASE: a call with the attribute
define double @copy(double %x) {
  %y = call double @same(double %x) "enzyme_inactive"
  ret double %y
}
define double @same(double %x) {
  ret double %x
}

; CASE: a call with metadata
define double @copy(double %x) {
  %y = call double @same(double %x), !enzyme_inactive !{}
  ret double %y
}
define double @same(double %x) {
  ret double %x
}

; CASE: an instruction
define double @copy(double %x) {
  %y = fmul double %x, 1.0, !enzyme_inactive !{}
  ret double %y
}

; CASE: a phi
define double @copy(double %x) {
entry:
  br label %exit
exit:
  %y = phi double [ %x, %entry ], !enzyme_inactive !{}
  ret double %y
}

; CASE: a store
define double @copy(double %x) {
  %slot = alloca double
  store double %x, ptr %slot, !enzyme_inactive !{}
  %y = load double, ptr %slot
  ret double %y
}

; CASE: a global variable
@last = global [2 x double] zeroinitializer
@__enzyme_inactive_global = global ptr @last
define double @copy(double %x) {
  store double %x, ptr getelementptr (double, ptr @last, i64 1)
  %y = load double, ptr getelementptr (double, ptr @last, i64 1)
  ret double %y
}

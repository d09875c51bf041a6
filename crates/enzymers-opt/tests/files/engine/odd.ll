; Requests and modules that are wrong or unusual.

; CASE: no such function
; RUN-FAIL: --differentiate=f
; check: error: the module defines no function `f`
; RUN-FAIL: --differentiate=g --activities=active --print-ir
; check: error: the module defines no function `g`
declare double @g(double)

; CASE: the wrong number of activities
; RUN-FAIL: --differentiate=f --activities=active,active
; check: error: f has 1 parameters, but 2 activities are given
define double @f(double %x) {
  ret double %x
}

; CASE: an unreadable layout
; RUN-FAIL: --differentiate=f
; check: error: `8 4:f64` is not a layout
define void @f() {
  ret void
}
!enzymers.layouts = !{!0}
!0 = !{!"8 4:f64"}

; CASE: a variadic function
; RUN-FAIL: --differentiate=f --activities=active
; check: error: the variadic function f cannot be differentiated
define double @f(double %x, ...) {
  ret double %x
}

; CASE: a scalable vector
; RUN-FAIL: --differentiate=f --activities=active
; check: error: a scalable or very large type in f
define <vscale x 2 x double> @f(<vscale x 2 x double> %x) {
  ret <vscale x 2 x double> %x
}

; CASE: a huge stack slot
; RUN-FAIL: --differentiate=f
; check: error: a scalable or very large type in f
define void @f() {
  %slot = alloca double, i64 1000000000000
  ret void
}

; CASE: a stack slot of variable size
; RUN-FAIL: --differentiate=f --activities=const
; check: error: a stack allocation of variable size in f
define void @f(i64 %n) {
  %slot = alloca double, i64 %n
  ret void
}

; CASE: an invoke
; RUN-FAIL: --differentiate=f
; check: error: the LLVM instruction LLVMInvoke in f
define void @f() personality ptr @g {
  invoke void @g() to label %done unwind label %caught
caught:
  %exception = landingpad i32 cleanup
  br label %done
done:
  ret void
}
declare void @g()

; CASE: a function that never returns
; RUN: --differentiate=f --activities=active
; check: @d_f_reverse
; check: unreachable
define double @f(double %x) {
entry:
  br label %loop
loop:
  br label %loop
}

; CASE: a function pointer and assembly
; RUN: --differentiate=f --activities=active,const
; check: note: the derivative throws if the C function `a function pointer` received active data
define double @f(double %x, ptr %g) {
  %a = call double %g(double %x)
  %b = call double asm "", "=x,0"(double %x)
  %all = fadd double %a, %b
  ret double %all
}

; CASE: floats of unusual types
; RUN: --differentiate=f --activities=active,active
; check: { x86_fp80, bfloat } @d_f_reverse(fp128
define fp128 @f(x86_fp80 %x, bfloat %y) {
  %a = fpext x86_fp80 %x to fp128
  %b = fpext bfloat %y to fp128
  %product = fmul fp128 %a, %b
  ret fp128 %product
}

; CASE: marks that do not fit their functions
; RUN: --differentiate=f --activities=active
; check: note: the derivative throws if the C function `take` received active data
; check: note: the derivative throws if the C function `power` received active data
define double @f(double %x) {
  %a = call double @take(double %x)
  %b = call double @power(double %x)
  %sum = fadd double %a, %b
  ret double %sum
}
declare double @take(double) "enzyme_allocator"="7"
declare double @power(double) "enzyme_math"="pow"

; CASE: a reserved name with another signature
; RUN-FAIL: --differentiate=f
; check: error: `julia.call` is reserved for another signature
define void @f() {
  call void @julia.call()
  ret void
}
declare void @julia.call()

; CASE: a vector of pointers
; RUN-FAIL: --differentiate=f --activities=active
; check: error: a vector of pointers as a parameter of f
define void @f(<2 x ptr> %addresses) {
  ret void
}

; CASE: a global variable that a callee makes active
; RUN: --differentiate=f --activities=active
; check: note: the derivative throws if active floats are in memory that Julia does not manage
@last = global double 0.0
define double @f(double %x) {
  call void @put(ptr @last, double %x)
  %y = call double @get()
  ret double %y
}
define void @put(ptr %to, double %x) {
  store double %x, ptr %to
  ret void
}
define double @get() {
  %x = load double, ptr @last
  ret double %x
}

; CASE: a callee that is not to be optimised and changes its copy of an argument
; RUN-JACOBIAN:
; at: 3
; value: 84
; slopes: 109
define void @f(ptr %x, ptr %y) {
  %power = call double @square_often(ptr byval(double) %x)
  %a = load double, ptr %x
  %sum = fadd double %power, %a
  store double %sum, ptr %y
  ret void
}
define double @square_often(ptr byval(double) %copy) noinline optnone {
entry:
  br label %loop
loop:
  %a = load double, ptr %copy
  %b = fmul double %a, %a
  store double %b, ptr %copy
  %done = fcmp ogt double %b, 50.0
  br i1 %done, label %exit, label %loop
exit:
  ret double %b
}

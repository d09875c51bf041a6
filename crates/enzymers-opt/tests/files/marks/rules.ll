; Registered rules. They give other slopes than the bodies would, which shows that they are used.

; CASE: forward
; RUN-JACOBIAN: --mode=forward
; at: 3
; value: 6
; slopes: 200
; RUN-JACOBIAN: --mode=reverse
; at: 3
; value: 6
; slopes: 2
@__enzyme_register_derivative = global [2 x ptr] [ptr @scale, ptr @scale_forward]
define void @f(ptr %x, ptr %y) {
  %a = load double, ptr %x
  %b = call double @scale(double %a, double 2.0, i32 100)
  store double %b, ptr %y
  ret void
}
define internal double @scale(double %x, double %c, i32 %n) {
  %y = fmul double %x, %c
  ret double %y
}
define internal { double, double } @scale_forward(double %x, double %dx, double %c, double %dc, i32 %n) {
  %y = call double @scale(double %x, double %c, i32 %n)
  %factor = sitofp i32 %n to double
  %first = fmul double %dx, %c
  %both = fadd double %first, %dc
  %dy = fmul double %both, %factor
  %primal = insertvalue { double, double } poison, double %y, 0
  %pair = insertvalue { double, double } %primal, double %dy, 1
  ret { double, double } %pair
}

; CASE: forward with only the tangent
; RUN-JACOBIAN: --mode=forward
; at: 3
; value: 3
; slopes: 7
define void @f(ptr %x, ptr %y) {
  %b = call double @read(ptr %x)
  store double %b, ptr %y
  ret void
}
define internal double @read(ptr readonly %x) !enzyme_derivative !{ptr @read_forward} {
  %y = load double, ptr %x
  ret double %y
}
define internal double @read_forward(ptr %x, ptr %dx) {
  %tangent = load double, ptr %dx
  %dy = fmul double %tangent, 7.0
  ret double %dy
}

; CASE: split forward
; RUN-JACOBIAN: --mode=split-forward
; at: 3
; value: 9
; slopes: 12
@__enzyme_register_splitderivative = global [3 x ptr] [ptr @square, ptr @square_augmented, ptr @square_push]
define void @f(ptr %x, ptr %y) {
  %a = load double, ptr %x
  %b = call double @square(double %a)
  store double %b, ptr %y
  ret void
}
declare double @square(double)
define internal { double, double, double } @square_augmented(double %x) {
  %y = fmul double %x, %x
  %tape = insertvalue { double, double, double } zeroinitializer, double %y, 0
  %all = insertvalue { double, double, double } %tape, double %y, 1
  ret { double, double, double } %all
}
define internal { double, double } @square_push(double %x, double %dx, double %tape) {
  %slope = fadd double %x, %tape
  %dy = fmul double %slope, %dx
  %pair = insertvalue { double, double } zeroinitializer, double %dy, 1
  ret { double, double } %pair
}

; CASE: reverse with a tape, in a loop
; RUN-JACOBIAN: --mode=reverse
; at: 2
; value: 16
; slopes: 800
; RUN-JACOBIAN: --mode=split
; at: 2
; value: 16
; slopes: 800
@__enzyme_register_gradient = global [3 x ptr] [ptr @square, ptr @square_augmented, ptr @square_reverse]
define void @f(ptr %x, ptr %y) {
entry:
  %start = load double, ptr %x
  br label %loop
loop:
  %a = phi double [ %start, %entry ], [ %b, %loop ]
  %b = call double @square(double %a)
  %done = fcmp ogt double %b, 10.0
  br i1 %done, label %exit, label %loop
exit:
  store double %b, ptr %y
  ret void
}
declare double @square(double)
define internal { { double, i32 }, double } @square_augmented(double %x) {
  %y = fmul double %x, %x
  %tape = insertvalue { { double, i32 }, double } { { double, i32 } { double 0.0, i32 9 }, double 0.0 }, double %x, 0, 0
  %all = insertvalue { { double, i32 }, double } %tape, double %y, 1
  ret { { double, i32 }, double } %all
}
define internal { double } @square_reverse(double %x, double %dy, { double, i32 } %tape) {
  %kept = extractvalue { double, i32 } %tape, 0
  %nine = extractvalue { double, i32 } %tape, 1
  %factor = sitofp i32 %nine to double
  %most = fmul double %kept, %factor
  %slope = fadd double %most, %x
  %dx = fmul double %slope, %dy
  %all = insertvalue { double } poison, double %dx, 0
  ret { double } %all
}

; CASE: reverse with pointers to the stack and to the caller's memory
; RUN-JACOBIAN: --mode=reverse --width=1
; at: 3
; value: 81
; slopes: 27
; RUN: --differentiate=f --activities=active,active --width=2
; check: note: the derivative throws if the rule for `square` is needed, but a call for each lane of a batch would repeat its writes
define void @f(ptr %x, ptr %y) {
  %slots = alloca [2 x double]
  %slot = getelementptr double, ptr %slots, i64 1
  call void @square(ptr %x, ptr %slot)
  call void @square(ptr %slot, ptr %y)
  ret void
}
declare !enzyme_augment !{ptr @square_augmented} !enzyme_gradient !{ptr @square_reverse} void @square(ptr, ptr)
define internal ptr @square_augmented(ptr %x, ptr %dx, ptr %y, ptr %dy) {
  %a = load double, ptr %x
  %b = fmul double %a, %a
  store double %b, ptr %y
  ret ptr null
}
define internal void @square_reverse(ptr %x, ptr %dx, ptr %y, ptr %dy, ptr %tape) {
  %a = load double, ptr %x
  %seed = load double, ptr %dy
  store double 0.0, ptr %dy
  %increment = fmul double %a, %seed
  %old = load double, ptr %dx
  %new = fadd double %old, %increment
  store double %new, ptr %dx
  ret void
}

; CASE: a reverse rule is not given freed memory
; RUN: --differentiate=f --activities=active
; check: note: the derivative throws if the rule for `read` is needed, but it is given memory that may be gone
define double @f(double %x) {
  %memory = call ptr @malloc(i64 8)
  store double %x, ptr %memory
  %y = call double @read(ptr %memory)
  call void @free(ptr %memory)
  ret double %y
}
declare ptr @malloc(i64)
declare void @free(ptr)
declare !enzyme_augment !{ptr @read_augmented} !enzyme_gradient !{ptr @read_reverse} double @read(ptr)
declare { {}, double } @read_augmented(ptr, ptr)
declare void @read_reverse(ptr, ptr, double, {})

; CASE: A2 for an adjoint of the wrong type
; RUN: --differentiate=f --activities=active
; check: note: A2: the derivative throws if the rule `g_reverse` is needed
; RUN: --differentiate=f --activities=active --mode=forward
; check: note: the derivative throws if the C function `g` received active data
; RUN: --differentiate=f --activities=const
; not: note:
; check: call double @g(double %0)
define double @f(double %x) {
  %y = call double @g(double %x)
  ret double %y
}
declare !enzyme_augment !{ptr @g_augmented} !enzyme_gradient !{ptr @g_reverse} double @g(double)
declare { {}, double } @g_augmented(double)
declare { float } @g_reverse(double, double, {})

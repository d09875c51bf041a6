; `enzyme_shouldrecompute`. The weight of each element is a call that takes only its index.

; RUN-JACOBIAN:
; at: 2 3 5
; value: 13
; slopes: 0 1 2
define void @f(ptr %x, ptr %y) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %sum = phi double [ 0.0, %entry ], [ %total, %loop ]
  %address = getelementptr double, ptr %x, i64 %i
  %a = load double, ptr %address
  %w = call double @weight(i64 %i)
  %term = fmul double %a, %w
  %total = fadd double %sum, %term
  %next = add i64 %i, 1
  %done = icmp eq i64 %next, 3
  br i1 %done, label %exit, label %loop
exit:
  store double %total, ptr %y
  ret void
}

; CASE: with the mark
; RUN: --differentiate=f --activities=active,active
; not: enzymers_tape
; check: void @d_f_reverse(ptr %0, ptr %1, i64 %2)
; check: call double @weight
; not: enzymers_tape
define double @weight(i64 %i) "enzyme_shouldrecompute" {
  %w = sitofp i64 %i to double
  ret double %w
}

; CASE: without it
; RUN: --differentiate=f --activities=active,active
; check: void @d_f_reverse(ptr %0, ptr %1, i64 %2, ptr addrspace(10) %3)
; not: call double @weight
; check: enzymers_tape
define double @weight(i64 %i) {
  %w = sitofp i64 %i to double
  ret double %w
}

; Loops, branches and calls.

; CASE: a loop that cannot be counted pushes in each iteration
; RUN-JACOBIAN:
; at: 3
; value: 243
; slopes: 405
; RUN: --differentiate=f --activities=active,active
; check: @d_f(
; not: @grow_tape(
; check: phi double
; check: @grow_tape(
; check: @d_f_reverse
define void @f(ptr %x, ptr %y) {
entry:
  %a = load double, ptr %x
  br label %loop
loop:
  %power = phi double [ %a, %entry ], [ %higher, %loop ]
  %higher = fmul double %power, %a
  store volatile double %higher, ptr %y
  %done = fcmp ogt double %higher, 100.0
  br i1 %done, label %exit, label %loop
exit:
  ret void
}

; CASE: two exits
; RUN-JACOBIAN:
; at: 2 3 5
; value: 30
; slopes: 15 10 6
; RUN-JACOBIAN:
; at: 2 3 -5
; value: 11
; slopes: 3 2 -1
define void @f(ptr %x, ptr %y) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %latch ]
  %product = phi double [ 1.0, %entry ], [ %more, %latch ]
  %address = getelementptr double, ptr %x, i64 %i
  %a = load double, ptr %address
  %negative = fcmp olt double %a, 0.0
  br i1 %negative, label %early, label %latch
latch:
  %more = fmul double %product, %a
  %next = add i64 %i, 1
  %done = icmp eq i64 %next, 3
  br i1 %done, label %late, label %loop
early:
  %difference = fsub double %product, %a
  store double %difference, ptr %y
  ret void
late:
  store double %more, ptr %y
  ret void
}

; CASE: a loop with two entries
; RUN-JACOBIAN:
; at: 2 1
; value: 44
; slopes: 80 16
; RUN-JACOBIAN:
; at: 2 3
; value: 24
; slopes: 28 4
define void @f(ptr %x, ptr %y) {
entry:
  %x1 = getelementptr double, ptr %x, i64 1
  %a = load double, ptr %x
  %b = load double, ptr %x1
  %small = fcmp olt double %b, %a
  br i1 %small, label %multiply, label %add
multiply:
  %m = phi double [ %b, %entry ], [ %sum, %add ]
  %product = fmul double %m, %a
  %done = fcmp ogt double %product, 20.0
  br i1 %done, label %exit, label %add
add:
  %s = phi double [ %b, %entry ], [ %product, %multiply ]
  %sum = fadd double %s, %a
  br label %multiply
exit:
  store double %product, ptr %y
  ret void
}

; CASE: a triangular nest that counts down in steps of two
; RUN-JACOBIAN:
; at: 2 3 5
; value: 48
; slopes: 9 6 12
define void @f(ptr %x, ptr %y) {
entry:
  br label %outer
outer:
  %i = phi i64 [ 0, %entry ], [ %next, %latch ]
  %xi = getelementptr double, ptr %x, i64 %i
  br label %inner
inner:
  %j = phi i64 [ %i, %outer ], [ %lower, %inner ]
  %xj = getelementptr double, ptr %x, i64 %j
  %a = load double, ptr %xi
  %b = load double, ptr %xj
  %old = load double, ptr %y
  %product = fmul double %a, %b
  %new = fadd double %old, %product
  store double %new, ptr %y
  %lower = add nsw i64 %j, -2
  %more = icmp sge i64 %lower, 0
  br i1 %more, label %inner, label %latch
latch:
  %next = add nsw i64 %i, 1
  %done = icmp eq i64 %next, 3
  br i1 %done, label %exit, label %outer
exit:
  ret void
}

; CASE: recursion with a switch, on overwritten memory
; RUN-JACOBIAN:
; at: 3
; value: 81
; slopes: 108
define void @f(ptr %x, ptr %y) {
  %a = load double, ptr %x
  store double %a, ptr %y
  call void @square(ptr %y, i32 2)
  ret void
}
define void @square(ptr %y, i32 %times) {
entry:
  switch i32 %times, label %again [ i32 0, label %exit
                                    i32 -1, label %exit ]
again:
  %a = load double, ptr %y
  %b = fmul double %a, %a
  store double %b, ptr %y
  %fewer = sub i32 %times, 1
  call void @square(ptr %y, i32 %fewer)
  br label %exit
exit:
  ret void
}

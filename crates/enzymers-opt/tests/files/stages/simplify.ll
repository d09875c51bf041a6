; LLVM's passes before differentiation.

; CASE: slots become values and loops are rotated, but not unrolled or turned into copies
; RUN: --run=simplify
; not: alloca
; not: memcpy
; check: body:
; nextln: phi i64
; check: load double
; nextln: store double
; not: load
; check: label %body, label %done
define void @f(ptr noalias %to, ptr noalias %from) {
entry:
  %slot = alloca i64
  store i64 0, ptr %slot
  br label %test
test:
  %i = load i64, ptr %slot
  %more = icmp slt i64 %i, 4
  br i1 %more, label %body, label %done
body:
  %source = getelementptr double, ptr %from, i64 %i
  %target = getelementptr double, ptr %to, i64 %i
  %x = load double, ptr %source
  store double %x, ptr %target
  %next = add i64 %i, 1
  store i64 %next, ptr %slot
  br label %test
done:
  ret void
}

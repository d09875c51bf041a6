; Allocators. The shadow starts as zeros, and lives until the reverse sweep is back at the allocation.

; CASE: malloc and calloc
; RUN-JACOBIAN:
; at: 2 3
; value: 12
; slopes: 12 4
; RUN: --differentiate=f --activities=active,active --mode=forward
; check: void @d_f(
; check: $(memory=%\d+) = call $(=.*)@malloc
; nextln: $(shadow=%\d+) = call $(=.*)@malloc
; check: @llvm.memset.p0.i64(ptr $shadow, i8 0
; check: @free(ptr $(=.*)$memory)
; nextln: @free(ptr $(=.*)$shadow)
; RUN: --differentiate=f --activities=active,active
; check: @d_f(
; check: call void @free
; nextln: call void @free
; not: call void @free
; check: @d_f_reverse(
; check: call void @free
; check: call void @free
; not: call void @free
define void @f(ptr %x, ptr %y) {
  %x1 = getelementptr double, ptr %x, i64 1
  %a = load double, ptr %x
  %b = load double, ptr %x1
  %first = call ptr @malloc(i64 8)
  %second = call ptr @calloc(i64 1, i64 8)
  store double %a, ptr %first
  call void @add_square(ptr %second, ptr %first)
  %square = load double, ptr %second
  call void @free(ptr %first)
  call void @free(ptr %second)
  %product = fmul double %square, %b
  store double %product, ptr %y
  ret void
}
define void @add_square(ptr %to, ptr %from) {
  %a = load double, ptr %from
  %old = load double, ptr %to
  %square = fmul double %a, %a
  %new = fadd double %old, %square
  store double %new, ptr %to
  ret void
}
declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)

; CASE: a registered allocator that hands out and takes back dirty memory
; RUN-JACOBIAN:
; at: 3
; value: 9
; slopes: 6
; RUN: --differentiate=f --activities=active,active
; check: @d_f_reverse(
; check: call void @give_back(i64 8, ptr
@arguments = constant [5 x i8] c"1,-1\00"
@__enzyme_allocation_like = global { ptr, i64, ptr, ptr } { ptr @take, i64 1, ptr @arguments, ptr @give_back }
define void @f(ptr %x, ptr %y) {
  %a = load double, ptr %x
  %memory = call ptr @take(i8 64, i64 8)
  store double %a, ptr %memory
  %b = call double @square_and_free(ptr %memory)
  store double %b, ptr %y
  ret void
}
define double @square_and_free(ptr %memory) {
  %a = load double, ptr %memory
  call void @give_back(i64 8, ptr %memory)
  %square = fmul double %a, %a
  ret double %square
}
define internal ptr @take(i8 %dirt, i64 %bytes) {
  %memory = call ptr @malloc(i64 %bytes)
  call void @llvm.memset.p0.i64(ptr %memory, i8 %dirt, i64 %bytes, i1 true)
  ret ptr %memory
}
define internal void @give_back(i64 %bytes, ptr %memory) {
  call void @llvm.memset.p0.i64(ptr %memory, i8 64, i64 %bytes, i1 true)
  call void @free(ptr %memory)
  ret void
}
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; CASE: a shadow that the caller gets is not freed
; RUN: --differentiate=f --activities=active
; not: @free
; check: { ptr, ptr
; not: @free
define ptr @f(double %x) {
  %memory = call ptr @box(double %x)
  ret ptr %memory
}
define ptr @box(double %x) {
  %memory = call ptr @malloc(i64 8)
  store double %x, ptr %memory
  ret ptr %memory
}
declare ptr @malloc(i64)

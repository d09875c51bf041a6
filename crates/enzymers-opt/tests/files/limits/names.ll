; Names that the engine knows, used for something else.

; CASE: what the derivative calls
; RUN-FAIL: --differentiate=f
; check: error: `ijl_throw` is reserved for another signature
define void @f() {
  ret void
}
declare void @ijl_throw(ptr addrspace(10))

; CASE: what lowering calls
; RUN-FAIL: --differentiate=f
; check: error: `julia.get_pgcstack` is reserved for another signature
define void @f() {
  ret void
}
declare void @julia.get_pgcstack()

; CASE: what a slope calls
; RUN-FAIL: --differentiate=f
; check: error: `cosh` is reserved for another signature
define void @f() {
  ret void
}
declare i8 @cosh()

; CASE: too few parameters
; RUN-FAIL: --differentiate=f
; check: error: `jl_ptr_to_array_1d` is reserved for another signature
define void @f() {
  ret void
}
declare i64 @jl_ptr_to_array_1d(i64)

; CASE: a call of another type
; RUN-FAIL: --differentiate=f
; check: error: `ijl_get_nth_field_checked` is reserved for another signature
define void @f() {
  call void @ijl_get_nth_field_checked()
  ret void
}
declare ptr addrspace(10) @ijl_get_nth_field_checked(ptr addrspace(10), i64)

; CASE: through a slot
; RUN-FAIL: --differentiate=f
; check: error: `memmove` is reserved for another signature
@jlplt_memmove_1_got = external global ptr
define void @f() {
  %g = load ptr, ptr @jlplt_memmove_1_got
  call void %g()
  ret void
}

; CASE: a marker with a body
; RUN-FAIL: --differentiate=f
; check: error: `enzymers.cut` is reserved for another signature
define void @f() {
  ret void
}
define double @enzymers.cut(double %x) {
  ret double %x
}

; CASE: the address of a marker
; RUN-FAIL: --differentiate=f
; check: error: `enzymers.cut` is reserved for another signature
define void @f(ptr %a) {
  store ptr @enzymers.cut, ptr %a
  ret void
}
declare double @enzymers.cut(double)

; CASE: an object in another space
; RUN-FAIL: --differentiate=f
; check: error: `g` is reserved for another signature
define void @f() {
  ret void
}
declare ptr addrspace(12) @g() "enzymers_object"="1"

; CASE: a variable for an intrinsic
; RUN-FAIL: --differentiate=f
; check: error: `llvm.fabs.f64` is reserved for another signature
@llvm.fabs.f64 = global i8 0
define void @f() {
  ret void
}

; CASE: an alias
; RUN-FAIL: --differentiate=f
; check: error: `julia.call` is reserved for another signature
@julia.call = alias i8, ptr @f
define void @f() {
  ret void
}

; CASE: a made-up intrinsic
; RUN-FAIL: --differentiate=f
; check: error: `llvm.dbg.x` is reserved for another signature
define void @f() {
  %a = call i8 @llvm.dbg.x()
  ret void
}
declare i8 @llvm.dbg.x()

; CASE: an intrinsic as a rule
; RUN-FAIL: --differentiate=f
; check: the intrinsic llvm.cos.f64 cannot be a rule of g
define void @f() {
  ret void
}
declare !enzyme_derivative !{ptr @llvm.cos.f64} void @g()
declare void @llvm.cos.f64()

; CASE: a wrong intrinsic that is never called
; RUN: --differentiate=f --activities=active --mode=forward
; check: call double @llvm.cos.f64(double
define double @f(double %x) {
  %y = call double @llvm.sin.f64(double %x)
  ret double %y
}
declare double @llvm.sin.f64(double)
declare void @llvm.cos.f64()

; CASE: a vector as a length
; RUN-FAIL: --differentiate=f --activities=active
; check: error: `llvm.memset.p0.v8i1` is reserved
define void @f(ptr %a) {
  call void @llvm.memset.p0.v8i1(ptr %a, i8 0, <8 x i1> zeroinitializer, i1 false)
  ret void
}
declare void @llvm.memset.p0.v8i1(ptr, i8, <8 x i1>, i1)

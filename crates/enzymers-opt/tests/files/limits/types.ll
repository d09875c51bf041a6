; Types that cannot be walked, or that the engine cannot hold.

; CASE: a type that contains itself
; RUN-FAIL:
; check: has a type that contains itself
%loop = type { [1 x %loop] }
declare void @f(%loop)

; CASE: few lines with very many fields
; RUN-FAIL:
; check: has a type that has more than 262144 fields
%t0 = type { i8 }
%t1 = type { %t0, %t0, %t0, %t0, %t0, %t0, %t0, %t0, %t0, %t0 }
%t2 = type { %t1, %t1, %t1, %t1, %t1, %t1, %t1, %t1, %t1, %t1 }
%t3 = type { %t2, %t2, %t2, %t2, %t2, %t2, %t2, %t2, %t2, %t2 }
%t4 = type { %t3, %t3, %t3, %t3, %t3, %t3, %t3, %t3, %t3, %t3 }
%t5 = type { %t4, %t4, %t4, %t4, %t4, %t4, %t4, %t4, %t4, %t4 }
%t6 = type { %t5, %t5, %t5, %t5, %t5, %t5, %t5, %t5, %t5, %t5 }
declare void @f(%t6)

; CASE: many empty members
; RUN-FAIL: --differentiate=f
; check: a scalable or very large type in f
define void @f([4294967295 x [4294967295 x {}]] %a) {
  ret void
}

; CASE: a size that overflows
; RUN-FAIL: --differentiate=f
; check: a scalable or very large type in f
define void @f([2305843009213693952 x double] %a) {
  ret void
}

; CASE: in a declaration
; RUN-FAIL: --differentiate=f
; check: a scalable or very large type in g
define void @f() {
  ret void
}
declare void @g([4294967296 x {}])

; CASE: in an attribute
; RUN-FAIL: --differentiate=f
; check: a scalable or very large type in f
define void @f(ptr sret([4294967296 x {}]) %a) {
  ret void
}

; CASE: a scalable copy
; RUN-FAIL: --differentiate=f
; check: a scalable or very large type in f
define void @f(ptr byval(<vscale x 1 x double>) %a) {
  ret void
}

; CASE: a scalable member
; RUN-FAIL: --differentiate=f
; check: a scalable or very large type in f
define void @f() {
  %a = freeze { <vscale x 1 x i64>, ptr } zeroinitializer
  ret void
}

; CASE: a huge variable
; RUN-FAIL: --differentiate=f
; check: a scalable or very large type in f
@all = global [18446744073709551615 x i8] zeroinitializer
define void @f() {
  store i8 0, ptr @all
  ret void
}

; CASE: a long vector
; RUN-FAIL: --differentiate=f
; check: a scalable or very large type in f
define void @f(<4096 x i64> %a) {
  ret void
}

; CASE: a huge layout
; RUN-FAIL: --differentiate=f
; check: a layout of 4294967295 bytes cannot
define void @f() {
  ret void
}
!enzymers.layouts = !{!0}
!0 = !{!"4294967295 0:f64"}

; CASE: an unreadable layout of a parameter
; RUN-FAIL: --differentiate=f
; check: error: `0:f64` is not a layout (in f)
define void @f(ptr "enzymers_type"="0:f64" %a) {
  ret void
}

; CASE: a vector of bits in memory
; RUN-FAIL: --differentiate=f
; check: a vector of pointers or of bits in f
define void @f(ptr %a) {
  %b = load <2 x i65>, ptr %a
  ret void
}

; CASE: a vector of pointers in memory
; RUN-FAIL: --differentiate=f
; check: a vector of pointers or of bits in f
define void @f(ptr %a) {
  store <2 x ptr> zeroinitializer, ptr %a
  ret void
}

; CASE: a pair of doubles
; RUN-FAIL: --differentiate=f
; check: the type ppc_fp128 in f
define void @f(double %x) {
  %y = fpext double %x to ppc_fp128
  ret void
}

; CASE: big-endian
; RUN-FAIL: --differentiate=f
; check: a big-endian target
target datalayout = "E"
define void @f() {
  ret void
}

; CASE: no atomic addition
; RUN-FAIL: --differentiate=f --activities=active --parallel
; check: parallel code on x86_fp80
define x86_fp80 @f(ptr %x) {
  %a = load x86_fp80, ptr %x
  ret x86_fp80 %a
}

; CASE: the largest alignment
; RUN: --differentiate=f --activities=active --mode=forward
; check: align 2147483648
define float @f(ptr %x) {
  %a = load float, ptr %x, align 4294967296
  ret float %a
}

; Lifting, printing, types and activity, as `--print-ir` shows them. A star marks what is active.

; CASE: aggregates become scalars and addresses become offsets
; RUN: --differentiate=f --activities=active,const,active,const --print-ir
; check: function f(v0: double, v1: i64, v2: ptr, v3: i64) -> [double, i64]
; nextln: b0:
; check: $(bytes=v\d+): i64 = mul v3, i64 24
; nextln: * $(element=v\d+): ptr = offset v2, $bytes
; nextln: * $(field=v\d+): ptr = offset $element, i64 16
; nextln: * $(loaded=v\d+): double = load.unknown $field
; nextln: * $(sum=v\d+): double = fadd
; nextln: return $sum, v1
define { double, i64 } @f({ double, i64 } %pair, ptr %p, i64 %i) {
  %address = getelementptr { i8, [2 x double] }, ptr %p, i64 %i, i32 1, i64 1
  %a = load double, ptr %address
  %b = extractvalue { double, i64 } %pair, 0
  %sum = fadd double %a, %b
  %result = insertvalue { double, i64 } %pair, double %sum, 0
  ret { double, i64 } %result
}

; CASE: constants, integers and steps are not active
; RUN: --differentiate=f --activities=active,const --print-ir
; regex: PLAIN=\n  v\d+
; check: $PLAIN: double = fmul v1, v1
; check: $PLAIN: double = call @llvm.floor.f64 v0
; check: $PLAIN: i64 = fptosi v0
; check: $PLAIN: double = sitofp
; check: $PLAIN: double = fadd
; check: $PLAIN: double = fadd
; check: * v$(=\d+): double = fmul
define double @f(double %x, double %c) {
  %square = fmul double %c, %c
  %step = call double @llvm.floor.f64(double %x)
  %whole = fptosi double %x to i64
  %again = sitofp i64 %whole to double
  %some = fadd double %square, %step
  %all = fadd double %some, %again
  %y = fmul double %all, %x
  ret double %y
}
declare double @llvm.floor.f64(double)

; CASE: activity passes through memory and calls, apart for each call
; RUN: --differentiate=f --activities=active,const --print-ir
; check: call f1 $(first=v\d+), v0
; nextln: call f1 $(second=v\d+), v1
; nextln: * v$(=\d+): double = load.stack $first
; check: $(=\n  v\d+): double = load.stack $second
; check: function put(v0: ptr, v1: double) -> []
define double @f(double %x, double %c) {
  %first = alloca double
  %second = alloca double
  call void @put(ptr %first, double %x)
  call void @put(ptr %second, double %c)
  %a = load double, ptr %first
  %b = load double, ptr %second
  %y = fmul double %a, %b
  ret double %y
}
define void @put(ptr %to, double %value) {
  store double %value, ptr %to
  ret void
}

; CASE: a copy is typed by the layout, and padding is no float
; RUN: --differentiate=f --activities=active,active --print-ir
; not: memcpy
; check: * v$(=\d+): float = load
; check: $(=\n  v\d+): i32 = load
; check: * v$(=\d+): double = load
; RUN-JACOBIAN:
; at: 2f 5i 3
; value: 2f 5i 3
; slopes: 1 0 / 0 1
define void @f(ptr "enzymers_type"="8 0:obj#0" %x, ptr "enzymers_type"="8 0:obj#0" %y) {
  call void @llvm.memcpy.p0.p0.i64(ptr %y, ptr %x, i64 16, i1 false)
  ret void
}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
!enzymers.layouts = !{!0}
!0 = !{!"16 0:f32 8:f64"}

; CASE: a copy and a fill of variable length
; RUN-JACOBIAN:
; at: 16i 0i 2 3
; value: 0 3
; unreached: A3
; slopes: 0 0 / 0 1
define void @f(ptr "enzymers_type"="8 0:obj#1" %x, ptr "enzymers_type"="8 0:ptr#0" %y) {
  %bytes = load i64, ptr %x
  %from = getelementptr i8, ptr %x, i64 8
  call void @copy(ptr %from, ptr %y, i64 %bytes)
  ret void
}
define void @copy(ptr "enzymers_type"="8 0:ptr#0" %from, ptr "enzymers_type"="8 0:ptr#0" %to, i64 %bytes) {
  call void @llvm.memmove.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 false)
  %half = lshr i64 %bytes, 1
  call void @llvm.memset.p0.i64(ptr %to, i8 0, i64 %half, i1 false)
  ret void
}
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
!enzymers.layouts = !{!0, !1}
!0 = !{!"8 0:f64"}
!1 = !{!"24 0:int8 8:f64 16:f64"}

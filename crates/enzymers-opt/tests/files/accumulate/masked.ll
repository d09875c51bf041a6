; Masked accesses become one guarded access for each element.

!enzymers.layouts = !{!0, !1}
!0 = !{!"8 0:f64"}
!1 = !{!"8 0:f32 4:int4"}

; CASE: load and store
; RUN-JACOBIAN:
; at: 2 -3 5
; value: 4 10 0
; slopes: 4 0 0 / 5 0 2 / 0 0 0
; RUN-JACOBIAN: --parallel
; at: -2 3 5
; value: -10 9 0
; slopes: 5 0 -2 / 0 6 0 / 0 0 0
define void @f(ptr %x, ptr %y) {
  %plain = load <2 x double>, ptr %x, align 8
  %x2 = getelementptr double, ptr %x, i64 2
  %c = load double, ptr %x2
  %one = insertelement <2 x double> poison, double %c, i32 0
  %fill = shufflevector <2 x double> %one, <2 x double> poison, <2 x i32> zeroinitializer
  %mask = fcmp ogt <2 x double> %plain, zeroinitializer
  %loaded = call <2 x double> @llvm.masked.load.v2f64.p0(ptr %x, i32 8, <2 x i1> %mask, <2 x double> %fill)
  %first = shufflevector <2 x double> %plain, <2 x double> poison, <2 x i32> zeroinitializer
  %factors = select <2 x i1> %mask, <2 x double> %plain, <2 x double> %first
  %products = fmul <2 x double> %loaded, %factors
  store <2 x double> %products, ptr %y, align 8
  %y2 = getelementptr double, ptr %y, i64 2
  %never = fcmp ogt <2 x double> %plain, <double 9.0, double 9.0>
  call void @llvm.masked.store.v2f64.p0(<2 x double> %products, ptr %y2, i32 8, <2 x i1> %never)
  ret void
}
declare <2 x double> @llvm.masked.load.v2f64.p0(ptr, i32, <2 x i1>, <2 x double>)
declare void @llvm.masked.store.v2f64.p0(<2 x double>, ptr, i32, <2 x i1>)

; CASE: a store of integers overwrites only the enabled elements
; RUN-JACOBIAN:
; at: 2 -3
; value: 2 9
; slopes: 1 0 / 0 -6
define void @f(ptr "enzymers_type"="8 0:ptr#0" %x, ptr "enzymers_type"="8 0:ptr#0" %y) {
  %floats = load <2 x double>, ptr %x, align 8
  %squares = fmul <2 x double> %floats, %floats
  store <2 x double> %squares, ptr %y, align 8
  %bits = load <2 x i64>, ptr %x, align 8
  %mask = fcmp ogt <2 x double> %floats, zeroinitializer
  call void @llvm.masked.store.v2i64.p0(<2 x i64> %bits, ptr %y, i32 8, <2 x i1> %mask)
  ret void
}
declare void @llvm.masked.store.v2i64.p0(<2 x i64>, ptr, i32, <2 x i1>)

; CASE: gather and scatter
; RUN-JACOBIAN:
; at: 2 3 1i 1i 0i 2i
; value: 9 0 9
; slopes: 0 6 / 0 0 / 0 6
define void @f(ptr "enzymers_type"="8 0:obj#2" %x, ptr %y) {
  %x2 = getelementptr double, ptr %x, i64 2
  %x3 = getelementptr double, ptr %x, i64 3
  %from = load <2 x i32>, ptr %x2
  %to = load <2 x i32>, ptr %x3
  %mask = icmp sge <2 x i32> %from, zeroinitializer
  %sources = getelementptr double, ptr %x, <2 x i32> %from
  %targets = getelementptr double, ptr %y, <2 x i32> %to
  %values = call <2 x double> @llvm.masked.gather.v2f64.v2p0(<2 x ptr> %sources, i32 8, <2 x i1> %mask, <2 x double> zeroinitializer)
  %squares = fmul <2 x double> %values, %values
  call void @llvm.masked.scatter.v2f64.v2p0(<2 x double> %squares, <2 x ptr> %targets, i32 8, <2 x i1> %mask)
  ret void
}
declare <2 x double> @llvm.masked.gather.v2f64.v2p0(<2 x ptr>, i32, <2 x i1>, <2 x double>)
declare void @llvm.masked.scatter.v2f64.v2p0(<2 x double>, <2 x ptr>, i32, <2 x i1>)
!enzymers.layouts = !{!2}
!2 = !{!"32 0:f64 8:f64 16:int16"}

; CASE: each addition is guarded
; RUN: --differentiate=f --activities=active,const
; check: @d_f_reverse
; check: br i1
; check: store double
; check: br i1
; check: store double
; not: atomicrmw
; RUN: --differentiate=f --activities=active,const --parallel
; check: @d_f_reverse
; check: br i1
; check: atomicrmw fadd
; check: br i1
; check: atomicrmw fadd
; not: atomicrmw
define <2 x double> @f(ptr %x, <2 x i1> %mask) {
  %loaded = call <2 x double> @llvm.masked.load.v2f64.p0(ptr %x, i32 8, <2 x i1> %mask, <2 x double> zeroinitializer)
  ret <2 x double> %loaded
}
declare <2 x double> @llvm.masked.load.v2f64.p0(ptr, i32, <2 x i1>, <2 x double>)

; CASE: A5
; RUN: --differentiate=f --activities=active,active,const
; check: note: A5: the derivative throws if a masked access covers active floats together with other data
define void @f(ptr "enzymers_type"="8 0:ptr#1" %x, ptr "enzymers_type"="8 0:ptr#1" %y, <2 x i1> %mask) {
  %loaded = call <2 x i64> @llvm.masked.load.v2i64.p0(ptr %x, i32 8, <2 x i1> %mask, <2 x i64> zeroinitializer)
  store <2 x i64> %loaded, ptr %y
  ret void
}
declare <2 x i64> @llvm.masked.load.v2i64.p0(ptr, i32, <2 x i1>, <2 x i64>)

; Floats that are held in integers. Their types come from the layouts alone.

!enzymers.layouts = !{!0, !1, !2, !3, !4, !5}
!0 = !{!"8 0:f64"}
!1 = !{!"4 0:f32"}
!2 = !{!"8 0:f32 4:int4"}
!3 = !{!"16 0:f32 8:f64"}
!4 = !{!"16 0:f64 8:int4 12:f32"}
!5 = !{!"4 0:int4"}

; CASE: one double through a select
; RUN-JACOBIAN:
; at: 2 3
; value: 3
; slopes: 0 1
define void @f(ptr "enzymers_type"="8 0:ptr#0" %x, ptr "enzymers_type"="8 0:ptr#0" %y) {
  %x1 = getelementptr i64, ptr %x, i64 1
  %a = load i64, ptr %x
  %b = load i64, ptr %x1
  %less = icmp slt i64 %a, %b
  %larger = select i1 %less, i64 %b, i64 %a
  store i64 %larger, ptr %y
  ret void
}

; CASE: two floats through the phis of a loop
; RUN-JACOBIAN:
; at: 1f 2f 3f 4f
; value: 3f 4f 12f
; slopes: 0 0 1 0 / 0 0 0 1 / 0 0 4 3
define void @f(ptr "enzymers_type"="8 0:ptr#1" %x, ptr "enzymers_type"="8 0:ptr#1" %y) {
entry:
  %x1 = getelementptr i64, ptr %x, i64 1
  %first = load i64, ptr %x
  %second = load i64, ptr %x1
  br label %swap
swap:
  %i = phi i64 [ 0, %entry ], [ %next, %swap ]
  %a = phi i64 [ %first, %entry ], [ %b, %swap ]
  %b = phi i64 [ %second, %entry ], [ %a, %swap ]
  %next = add i64 %i, 1
  %done = icmp eq i64 %next, 4
  br i1 %done, label %exit, label %swap
exit:
  store i64 %a, ptr %y
  %pair = bitcast i64 %a to <2 x float>
  %low = extractelement <2 x float> %pair, i32 0
  %high = extractelement <2 x float> %pair, i32 1
  %product = fmul float %low, %high
  %y2 = getelementptr float, ptr %y, i64 2
  store float %product, ptr %y2
  ret void
}

; CASE: a vector of integers with doubles
; RUN-JACOBIAN:
; at: 2 3
; value: 9 4
; slopes: 0 6 / 4 0
define void @f(ptr "enzymers_type"="8 0:ptr#0" %x, ptr "enzymers_type"="8 0:ptr#0" %y) {
  %bits = load <2 x i64>, ptr %x, align 8
  %swapped = shufflevector <2 x i64> %bits, <2 x i64> poison, <2 x i32> <i32 1, i32 0>
  %floats = bitcast <2 x i64> %swapped to <2 x double>
  %squares = fmul <2 x double> %floats, %floats
  %back = bitcast <2 x double> %squares to <2 x i64>
  store <2 x i64> %back, ptr %y, align 8
  ret void
}

; CASE: a vector of integers with floats, selected by element
; RUN-JACOBIAN:
; at: 1f 2f 3f -4f
; value: 1f 2f 0f 0f
; slopes: 1 0 0 0 / 0 1 0 0 / 0 0 0 0 / 0 0 0 0
define void @f(ptr "enzymers_type"="8 0:ptr#1" %x, ptr "enzymers_type"="8 0:ptr#1" %y) {
  %bits = load <2 x i64>, ptr %x, align 8
  %positive = icmp sgt <2 x i64> %bits, zeroinitializer
  %kept = select <2 x i1> %positive, <2 x i64> %bits, <2 x i64> zeroinitializer
  store <2 x i64> %kept, ptr %y, align 8
  ret void
}

; CASE: a float beside an integer
; RUN-JACOBIAN:
; at: 1.5f 7i 2.5f 9i
; value: 2.5f 9i
; slopes: 0 1
define void @f(ptr "enzymers_type"="8 0:ptr#2" %x, ptr "enzymers_type"="8 0:ptr#2" %y) {
entry:
  %a = load i64, ptr %x
  %key = lshr i64 %a, 32
  %found = icmp eq i64 %key, 9
  br i1 %found, label %exit, label %other
other:
  %x1 = getelementptr i64, ptr %x, i64 1
  %b = load i64, ptr %x1
  br label %exit
exit:
  %entry.bits = phi i64 [ %a, %entry ], [ %b, %other ]
  store i64 %entry.bits, ptr %y
  ret void
}

; CASE: floats of two types beside an integer
; RUN-JACOBIAN:
; at: 2 7i 3f
; value: 2 7i 3f
; slopes: 1 0 / 0 1
define void @f(ptr "enzymers_type"="8 0:ptr#4" %x, ptr "enzymers_type"="8 0:ptr#4" %y) {
  %all = load i128, ptr %x, align 8
  %frozen = freeze i128 %all
  store i128 %frozen, ptr %y, align 8
  ret void
}

; CASE: floats with padding, as integers
; RUN-JACOBIAN:
; at: 2f 0i 3
; value: 2f 0i 3
; slopes: 1 0 / 0 1
define void @f(ptr "enzymers_type"="8 0:ptr#3" %x, ptr "enzymers_type"="8 0:ptr#3" %y) {
  %all = load <2 x i64>, ptr %x, align 8
  store <2 x i64> %all, ptr %y, align 8
  ret void
}

; CASE: an aggregate with padding and an empty member
; RUN-JACOBIAN:
; at: 2f 5i 3
; value: 2f 0i 6
; slopes: 1 0 / 3 2
define void @f(ptr "enzymers_type"="8 0:ptr#3" %x, ptr "enzymers_type"="8 0:ptr#3" %y) {
  %all = load { i32, {}, [1 x double] }, ptr %x
  %bits = extractvalue { i32, {}, [1 x double] } %all, 0
  %b = extractvalue { i32, {}, [1 x double] } %all, 2, 0
  %a = bitcast i32 %bits to float
  %wide = fpext float %a to double
  %product = fmul double %wide, %b
  %new = insertvalue { i32, {}, [1 x double] } %all, double %product, 2, 0
  store { i32, {}, [1 x double] } %new, ptr %y
  ret void
}

; CASE: two floats that pass as a double
; RUN-JACOBIAN:
; at: 2f 3f
; value: 2f 3f
; slopes: 1 0 / 0 1
define void @f(ptr "enzymers_type"="8 0:ptr#1" %x, ptr "enzymers_type"="8 0:ptr#1" %y) {
  %both = load double, ptr %x
  store double %both, ptr %y
  ret void
}

; CASE: a stack slot that is used as integers and as floats
; RUN-JACOBIAN:
; at: 2f 3f
; value: 4f 3f
; slopes: 4 0 / 0 1
define void @f(ptr "enzymers_type"="8 0:ptr#1" %x, ptr "enzymers_type"="8 0:ptr#1" %y) {
  %slot = alloca i64
  %before = load i64, ptr %x
  store i64 %before, ptr %slot
  %low = load float, ptr %slot
  %square = fmul float %low, %low
  store float %square, ptr %slot
  %after = load i64, ptr %slot
  store i64 %after, ptr %y
  ret void
}

; CASE: two floats that a rotation swaps
; RUN-JACOBIAN:
; at: 2f 3f
; value: 3f 2f
; slopes: 0 1 / 1 0
define void @f(ptr "enzymers_type"="8 0:ptr#1" %x, ptr "enzymers_type"="8 0:ptr#1" %y) {
  %both = load i64, ptr %x
  %swapped = call i64 @llvm.fshl.i64(i64 %both, i64 %both, i64 32)
  store i64 %swapped, ptr %y
  ret void
}
declare i64 @llvm.fshl.i64(i64, i64, i64)

; CASE: a partial window of an integer
; RUN-JACOBIAN:
; at: 2f 3f
; value: 9f
; slopes: 0 6
define void @f(ptr "enzymers_type"="8 0:ptr#1" %x, ptr "enzymers_type"="8 0:ptr#1" %y) {
  %both = load i64, ptr %x
  %shifted = lshr i64 %both, 32
  %bits = trunc i64 %shifted to i32
  %high = bitcast i32 %bits to float
  %square = fmul float %high, %high
  store float %square, ptr %y
  ret void
}

; CASE: a partial window of a vector
; RUN-JACOBIAN:
; at: 1f 2f 3f 4f
; value: 3f 4f
; slopes: 0 0 1 0 / 0 0 0 1
define void @f(ptr "enzymers_type"="8 0:ptr#1" %x, ptr "enzymers_type"="8 0:ptr#1" %y) {
  %all = load <4 x float>, ptr %x, align 4
  %words = bitcast <4 x float> %all to <2 x i64>
  %upper = extractelement <2 x i64> %words, i32 1
  store i64 %upper, ptr %y
  ret void
}

; CASE: an address in an integer
; RUN-JACOBIAN:
; at: 2 3
; value: 3
; slopes: 0 1
define void @f(ptr %x, ptr %y) {
  %address = ptrtoint ptr %x to i64
  %next = add i64 %address, 8
  %x1 = inttoptr i64 %next to ptr
  %b = load double, ptr %x1
  store double %b, ptr %y
  ret void
}

; CASE: integer parameters and results that hold floats
; RUN: --differentiate=f --activities=active,active --mode=forward
; check: { double, double } @d_f(double %0, double %1, <2 x float> %2, <2 x float> %3)
; RUN: --differentiate=f --activities=active,active
; check: { double, <2 x float> } @d_f_reverse(double %0,
define "enzymers_type"="8 0:f64" i64 @f(i64 "enzymers_type"="8 0:f64" %a, i64 "enzymers_type"="8 0:f32 4:int4" %b) {
  %x = bitcast i64 %a to double
  %low = trunc i64 %b to i32
  %y = bitcast i32 %low to float
  %wide = fpext float %y to double
  %product = fmul double %x, %wide
  %bits = bitcast double %product to i64
  ret i64 %bits
}

; CASE: A1 for an integer parameter
; RUN-FAIL: --differentiate=f --activities=active
; check: error: A1: an integer is constant
; nextln: function: @f
; nextln: value: i64 %n
define double @f(i64 "enzymers_type"="8 0:int8" %n) {
  %x = sitofp i64 %n to double
  ret double %x
}

; CASE: A3 for a parameter, whose width is no guide
; RUN-FAIL: --differentiate=f --activities=active
; check: error: A3:
define double @f(i64 %bits) {
  %x = bitcast i64 %bits to double
  ret double %x
}

; CASE: A3 for memory
; RUN: --differentiate=f --activities=active,active
; check: note: A3: the derivative throws if active memory is copied or read as bytes whose type is not known
; check: call void @ijl_throw
; RUN: --differentiate=f --activities=const,const
; not: note:
; check: void @d_f(ptr %0, ptr %1)
define void @f(ptr %x, ptr %y) {
  %bits = load i64, ptr %x
  store i64 %bits, ptr %y
  ret void
}

; CASE: A3 for a copy
; RUN: --differentiate=f --activities=active,active,const --mode=forward
; check: note: A3:
define void @f(ptr %x, ptr %y, i64 %n) {
  call void @llvm.memcpy.p0.p0.i64(ptr %y, ptr %x, i64 %n, i1 false)
  ret void
}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; CASE: A4 for a size that is no multiple
; RUN-FAIL: --differentiate=f --activities=active
; check: error: A4:
define void @f(i48 "enzymers_type"="6 0:f32" %bits) {
  ret void
}

; CASE: A4 for half of a double that is used as a float
; RUN: --differentiate=f --activities=active,active
; check: note: A4: the derivative throws if an active float is moved in parts
define void @f(ptr "enzymers_type"="8 0:ptr#0" %x, ptr "enzymers_type"="8 0:ptr#1" %y) {
  %half = load i32, ptr %x
  store i32 %half, ptr %y
  ret void
}

; CASE: A4 for half of a double that is stored as an integer
; RUN: --differentiate=f --activities=active,const --mode=forward
; check: note: A4:
define void @f(ptr "enzymers_type"="8 0:ptr#0" %x, ptr "enzymers_type"="8 0:ptr#5" %y) {
  %half = load i32, ptr %x
  store i32 %half, ptr %y
  ret void
}

; CASE: A4 for a window across two floats
; RUN: --differentiate=f --activities=active
; check: note: A4:
define float @f(ptr "enzymers_type"="8 0:ptr#1" %x) {
  %middle = getelementptr i8, ptr %x, i64 2
  %mixed = load float, ptr %middle, align 2
  ret float %mixed
}

; CASE: arithmetic on the bits has no code
; RUN: --differentiate=f --activities=active
; check: note: the derivative throws if the bits of an active float
define double @f(double %x) {
  %bits = bitcast double %x to i64
  %changed = mul i64 %bits, 3
  %y = bitcast i64 %changed to double
  ret double %y
}

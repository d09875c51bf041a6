; `enzyme_math`. Most bodies return the right number for this one point, so only the table can give the slopes.

; CASE: error functions
; RUN-JACOBIAN:
; at: 0.5 1.25
; value: 0.5204998778130465 0.4795001221869535 0.6156903441929259 0.4769362762044698 0.4769362762044698 0.6914624612740131
; slopes: 0.8787825789354448 0 / -0.8787825789354448 0 / -0.5126888229025867 0 / 1.1125848189719498 0 / -1.1125848189719498 0 / 0.3520653267642995 0
define void @f(ptr %x, ptr %y) {
  %x1 = getelementptr double, ptr %x, i64 1
  %a = load double, ptr %x
  %b = load double, ptr %x1
  %r0 = call double @__nv_erf(double %a)
  %y0 = getelementptr double, ptr %y, i64 0
  store double %r0, ptr %y0
  %r1 = call double @__nv_erfc(double %a)
  %y1 = getelementptr double, ptr %y, i64 1
  store double %r1, ptr %y1
  %r2 = call double @__nv_erfcx(double %a)
  %y2 = getelementptr double, ptr %y, i64 2
  store double %r2, ptr %y2
  %r3 = call double @__nv_erfinv(double %a)
  %y3 = getelementptr double, ptr %y, i64 3
  store double %r3, ptr %y3
  %r4 = call double @__nv_erfcinv(double %a)
  %y4 = getelementptr double, ptr %y, i64 4
  store double %r4, ptr %y4
  %r5 = call double @__nv_normcdf(double %a)
  %y5 = getelementptr double, ptr %y, i64 5
  store double %r5, ptr %y5
  ret void
}
define double @__nv_erf(double) {
  ret double 0x3FE0A7EF5C18EDD2
}
define double @__nv_erfc(double) {
  ret double 0x3FDEB02147CE245C
}
define double @__nv_erfcx(double) {
  ret double 0x3FE3B3BC3C98B0F3
}
define double @__nv_erfinv(double) {
  ret double 0x3FDE861FBB24C009
}
define double @__nv_erfcinv(double) {
  ret double 0x3FDE861FBB24C009
}
define double @__nv_normcdf(double) {
  ret double 0x3FE62075E232AC77
}

; CASE: roots and functions of two floats
; RUN-JACOBIAN:
; at: 0.5 1.25
; value: 1.4142135623730951 1.2599210498948732 0.75 3.1622776601683795 0.3805063771123649 0.7427813527082074 0
; slopes: -1.4142135623730951 0 / -0.8399473665965821 0 / -1 1 / 7.281413400211802 0 / 0.6896551724137933 -0.27586206896551724 / -0.20490520074709173 -0.5122630018677293 / 2.5066282746310002 0
define void @f(ptr %x, ptr %y) {
  %x1 = getelementptr double, ptr %x, i64 1
  %a = load double, ptr %x
  %b = load double, ptr %x1
  %r0 = call double @__nv_rsqrt(double %a)
  %y0 = getelementptr double, ptr %y, i64 0
  store double %r0, ptr %y0
  %r1 = call double @__nv_rcbrt(double %a)
  %y1 = getelementptr double, ptr %y, i64 1
  store double %r1, ptr %y1
  %r2 = call double @__nv_fdim(double %b, double %a)
  %y2 = getelementptr double, ptr %y, i64 2
  store double %r2, ptr %y2
  %r3 = call double @__nv_exp10(double %a)
  %y3 = getelementptr double, ptr %y, i64 3
  store double %r3, ptr %y3
  %r4 = call double @__nv_atan2(double %a, double %b)
  %y4 = getelementptr double, ptr %y, i64 4
  store double %r4, ptr %y4
  %r5 = call double @__nv_rhypot(double %a, double %b)
  %y5 = getelementptr double, ptr %y, i64 5
  store double %r5, ptr %y5
  %r6 = call double @__nv_normcdfinv(double %a)
  %y6 = getelementptr double, ptr %y, i64 6
  store double %r6, ptr %y6
  ret void
}
define double @__nv_rsqrt(double) {
  ret double 0x3FF6A09E667F3BCD
}
define double @__nv_rcbrt(double) {
  ret double 0x3FF428A2F98D728B
}
define double @__nv_fdim(double, double) {
  ret double 0x3FE8000000000000
}
define double @__nv_exp10(double) {
  ret double 0x40094C583ADA5B53
}
define double @__nv_atan2(double, double) {
  ret double 0x3FD85A376B677DC0
}
define double @__nv_rhypot(double, double) {
  ret double 0x3FE7C4DD663EBB88
}
define double @__nv_normcdfinv(double) {
  ret double 0x0000000000000000
}

; CASE: 32 bits
; RUN-JACOBIAN:
; at: 0.5f 1.25f
; value: 0.479425538604203f 0.32192809488736235f 0.5204998778130465f 1.6487212707001282f
; slopes: 0.8775825618903728 0 / 0 1.1541560327111708 / 0.8787825789354448 0 / 1.6487212707001282 0
define void @f(ptr %x, ptr %y) {
  %x1 = getelementptr float, ptr %x, i64 1
  %a = load float, ptr %x
  %b = load float, ptr %x1
  %r0 = call float @__ocml_native_sin_f32(float %a)
  %y0 = getelementptr float, ptr %y, i64 0
  store float %r0, ptr %y0
  %r1 = call float @__ocml_native_log2_f32(float %b)
  %y1 = getelementptr float, ptr %y, i64 1
  store float %r1, ptr %y1
  %r2 = call float @__nv_erff(float %a)
  %y2 = getelementptr float, ptr %y, i64 2
  store float %r2, ptr %y2
  %r3 = call float @air.fast_exp.f32(float %a)
  %y3 = getelementptr float, ptr %y, i64 3
  store float %r3, ptr %y3
  ret void
}
define float @__ocml_native_sin_f32(float) {
  ret float 0x3FDEAEE880000000
}
define float @__ocml_native_log2_f32(float) {
  ret float 0x3FD49A7840000000
}
define float @__nv_erff(float) {
  ret float 0x3FE0A7EF60000000
}
define float @air.fast_exp.f32(float) {
  ret float 0x3FFA612980000000
}

; CASE: integer operands
; RUN-JACOBIAN:
; at: 0.5 1.25
; value: 4 1.953125
; slopes: 8 0 / 0 4.6875
define void @f(ptr %x, ptr %y) {
  %x1 = getelementptr double, ptr %x, i64 1
  %a = load double, ptr %x
  %b = load double, ptr %x1
  %r0 = call double @__nv_scalbn(double %a, i32 3)
  %y0 = getelementptr double, ptr %y, i64 0
  store double %r0, ptr %y0
  %r1 = call double @__ocml_pown_f64(double %b, i32 3)
  %y1 = getelementptr double, ptr %y, i64 1
  store double %r1, ptr %y1
  ret void
}
define double @__nv_scalbn(double %x, i32 %n) {
  %y = call double @ldexp(double %x, i32 %n)
  ret double %y
}
define double @__ocml_pown_f64(double %x, i32 %n) {
  %exponent = sitofp i32 %n to double
  %y = call double @pow(double %x, double %exponent)
  ret double %y
}
declare double @ldexp(double, i32)
declare double @pow(double, double)

; CASE: a declaration
; RUN: --differentiate=f --activities=active --mode=forward
; not: note:
; check: call float @mine(float %0)
; nextln: call float @llvm.cos.f32(float %0)
define float @f(float %x) {
  %y = call float @mine(float %x)
  ret float %y
}
declare float @mine(float) "enzyme_math"="sinf"

; CASE: a name that is not in the table is refused, even with a body
; RUN: --differentiate=f --activities=active
; unordered: note: the derivative throws if the C function `__nv_lgamma` received active data
; unordered: note: the derivative throws if the C function `sin` received active data
; RUN: --differentiate=f --activities=const
; not: note:
; check: double @d_f(double %0)
define double @f(double %x) {
  %y = call double @__nv_lgamma(double %x)
  %z = call double @sin(double %x)
  %sum = fadd double %y, %z
  ret double %sum
}
define double @__nv_lgamma(double %x) {
  ret double 1.0
}
declare double @sin(double) "enzyme_math"="unheard_of"

; CASE: a test of a float needs no derivative
; RUN: --differentiate=f --activities=active
; not: note:
; check: call i32 @__nv_isinff
define float @f(float %x) {
  %infinite = call i32 @__nv_isinff(float %x)
  %finite = icmp eq i32 %infinite, 0
  %y = select i1 %finite, float %x, float 0.0
  ret float %y
}
declare i32 @__nv_isinff(float)

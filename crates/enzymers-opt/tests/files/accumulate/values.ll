; Additions to the adjoints of values.

; CASE: a negation is subtracted
; RUN: --differentiate=f --activities=active,active
; check: @d_f_reverse
; not: fneg
; check: fsub reassoc nsz contract double $(=%\d+), %1
define double @f(ptr %p, double %x) {
  %a = load double, ptr %p
  %difference = fsub double %x, %a
  ret double %difference
}

; CASE: a selection with zero selects the sum
; RUN: --differentiate=f --activities=active,active,const
; check: @d_f_reverse(ptr %0, ptr %1, double %2, i1 %3)
; check: $(old=%\d+) = load double, ptr %1
; nextln: $(new=%\d+) = fadd reassoc nsz contract double $old, %2
; nextln: select i1 %3, double $old, double $new
; check: $(old=%\d+) = load double, ptr %0
; nextln: $(new=%\d+) = fadd reassoc nsz contract double $old, %2
; nextln: select i1 %3, double $new, double $old
define double @f(ptr %p, ptr %q, i1 %first) {
  %a = load double, ptr %p
  %b = load double, ptr %q
  %chosen = select i1 %first, double %a, double %b
  ret double %chosen
}

; CASE: scalars and vectors
; RUN-JACOBIAN:
; at: 2 -3
; value: 2 -12
; slopes: 3 0 / 0 7
define void @f(ptr %x, ptr %y) {
  %v = load <2 x double>, ptr %x, align 8
  %square = fmul <2 x double> %v, %v
  %positive = fcmp ogt <2 x double> %v, zeroinitializer
  %below = fsub <2 x double> %square, %v
  %above = fsub <2 x double> %v, %square
  %chosen = select <2 x i1> %positive, <2 x double> %below, <2 x double> %above
  store <2 x double> %chosen, ptr %y, align 8
  ret void
}

; CASE: the sanitiser sees the sum for a parameter
; RUN: --differentiate=f --activities=active --check-nan
; check: @d_f_reverse
; check: $(sum=%\d+) = fadd
; check: fcmp uno double $sum, $sum
; check: ret double $sum
define double @f(double %x) {
  %square = fmul double %x, %x
  ret double %square
}

; The shape of the derivative in each mode.

; RUN: --differentiate=f --activities=active,const --mode=forward
; check: { double, double } @d_f(double %0, double %1, double %2)
; not: d_f_reverse
; RUN: --differentiate=f --activities=active,const --mode=forward --width=3
; check: { double, double, double, double } @d_f(double %0, double %1, double %2, double %3, double %4)
; check: call double @llvm.sin
; nextln: call double @llvm.cos
; not: call double
; RUN: --differentiate=f --activities=active,const --mode=reverse
; check: { double, double, double } @d_f(double %0, double %1)
; check: double @d_f_reverse(double %0, double %1, double %2)
; not: enzymers_tape
; RUN: --differentiate=f --activities=active,const --mode=reverse --width=2
; check: { double, double } @d_f_reverse(double %0, double %1, double %2, double %3)
; check: call double @llvm.cos
; not: call double
; RUN: --differentiate=f --activities=active,const --mode=split
; check: double @d_f(double %0, double %1, ptr addrspace(10) %2, ptr addrspace(10) %3)
; check: double @d_f_reverse(double %0, ptr addrspace(10) %1)
; RUN: --differentiate=f --activities=active,const --mode=split-forward
; check: double @d_f(double %0, double %1, ptr addrspace(10) %2, ptr addrspace(10) %3)
; check: double @d_f_push(double %0, ptr addrspace(10) %1)
; not: call double
; RUN: --differentiate=f --activities=active,const --mode=forward --strong-zero
; check: $(zero=%\d+) = fcmp oeq double %1, 0.000000e+00
; nextln: select i1 $zero, double 0.000000e+00
; RUN: --differentiate=f --activities=active,const --mode=error
; check: { double, double } @d_f(double %0, double %1, double %2)
; check: call double @llvm.fabs
define double @f(double %x, double %c) {
  %sine = call double @llvm.sin.f64(double %x)
  %y = fmul double %sine, %c
  ret double %y
}
declare double @llvm.sin.f64(double)

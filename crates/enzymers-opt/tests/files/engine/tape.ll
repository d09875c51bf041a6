; What is taped. Each case sums `@term` over the elements of an object.

define double @f(ptr addrspace(10) %object, i64 %n) {
entry:
  %x = addrspacecast ptr addrspace(10) %object to ptr addrspace(11)
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %sum = phi double [ 0.0, %entry ], [ %total, %loop ]
  %address = getelementptr inbounds double, ptr addrspace(11) %x, i64 %i
  %a = load double, ptr addrspace(11) %address
  %term = call double @term(double %a, ptr addrspace(11) %address, i64 %i)
  %total = fadd double %sum, %term
  %next = add nsw i64 %i, 1
  %done = icmp eq i64 %next, %n
  br i1 %done, label %exit, label %loop
exit:
  ret double %total
}

; CASE: a load that nothing overwrites is repeated, unless the sweeps are split
; RUN: --differentiate=f --activities=active,const
; not: enzymers_tape
; check: @d_f_reverse
; not: enzymers_tape
; RUN: --differentiate=f --activities=active,const --mode=split
; check: store double $(=%\d+), ptr %
; check: enzymers_tape
define internal double @term(double %a, ptr addrspace(11) %address, i64 %i) alwaysinline {
  %square = fmul double %a, %a
  ret double %square
}

; CASE: an overwritten load is taped, in memory that is reserved before the loop
; RUN: --differentiate=f --activities=active,const
; check: @d_f(
; check: @grow_tape(
; check: phi double
; not: @grow_tape(
; check: $(a=%\d+) = load double
; not: @grow_tape(
; check: store double $a, ptr %
; not: @grow_tape(
; check: @d_f_reverse
define internal double @term(double %a, ptr addrspace(11) %address, i64 %i) alwaysinline {
  %square = fmul double %a, %a
  store double %square, ptr addrspace(11) %address
  ret double %square
}

; CASE: a linear function needs no values
; RUN: --differentiate=f --activities=active,const
; check: @d_f_reverse
; not: enzymers_tape
define internal double @term(double %a, ptr addrspace(11) %address, i64 %i) alwaysinline {
  %twice = fmul double %a, 2.0
  store double %twice, ptr addrspace(11) %address
  ret double %twice
}

; CASE: a function of the induction variable is computed again
; RUN: --differentiate=f --activities=active,const
; check: @d_f_reverse
; check: sitofp i64
; not: enzymers_tape
define internal double @term(double %a, ptr addrspace(11) %address, i64 %i) alwaysinline {
  %weight = sitofp i64 %i to double
  %product = fmul double %a, %weight
  ret double %product
}

; CASE: an expensive result is taped
; RUN: --differentiate=f --activities=active,const
; check: $(power=%\d+) = call double @llvm.exp
; check: store double $power, ptr %
; check: @d_f_reverse
; not: call double @llvm.exp
define internal double @term(double %a, ptr addrspace(11) %address, i64 %i) alwaysinline {
  %power = call double @llvm.exp.f64(double %a)
  ret double %power
}
declare double @llvm.exp.f64(double)

; CASE: the cut takes one value in place of the two that come from it
; RUN: --differentiate=f --activities=active,const
; check: $(a=%\d+) = load double
; not: store double $(=%\d+), ptr %
; check: store double $a, ptr %
; not: store double $(=%\d+), ptr %
; check: @d_f_reverse
; unordered: fadd double $(=%\d+), 1.000000e+00
; unordered: fadd double $(=%\d+), 2.000000e+00
define internal double @term(double %a, ptr addrspace(11) %address, i64 %i) alwaysinline {
  %b = fadd double %a, 1.0
  %c = fadd double %a, 2.0
  %product = fmul double %b, %c
  store double 0.0, ptr addrspace(11) %address
  ret double %product
}

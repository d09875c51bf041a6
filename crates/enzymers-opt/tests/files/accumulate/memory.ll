; Additions to shadow memory.

; CASE: plain and atomic
; RUN: --differentiate=f --activities=active
; check: @d_f_reverse(ptr %0, <4 x float> %1)
; check: $(old=%\d+) = load <4 x float>, ptr %0, align 16
; nextln: $(new=%\d+) = fadd reassoc nsz contract <4 x float> $old, %1
; nextln: store <4 x float> $new, ptr %0, align 16
; RUN: --differentiate=f --activities=active --parallel
; check: @d_f_reverse
; not: syncscope
; check: atomicrmw fadd ptr %0, float $(=%\d+) monotonic, align 16
; check: atomicrmw fadd ptr $(=%\d+), float $(=%\d+) monotonic, align 4
; check: atomicrmw fadd ptr $(=%\d+), float $(=%\d+) monotonic, align 8
; check: atomicrmw fadd ptr $(=%\d+), float $(=%\d+) monotonic, align 4
; not: store
define <4 x float> @f(ptr %x) {
  %all = load <4 x float>, ptr %x, align 16
  ret <4 x float> %all
}

; CASE: a stencil gives the same sums in every way
; RUN-JACOBIAN:
; at: 2 3 5 7
; value: 6 15 35
; slopes: 3 2 0 0 / 0 5 3 0 / 0 0 7 5
; RUN-JACOBIAN: --parallel --check-nan
; unreached: became NaN
; at: 2 3 5 7
; value: 6 15 35
; slopes: 3 2 0 0 / 0 5 3 0 / 0 0 7 5
; RUN: --differentiate=f --activities=active,active --parallel
; check: @d_f_reverse
; not: = fadd
; check: atomicrmw fadd
; check: atomicrmw fadd
; not: = fadd
define void @f(ptr %x, ptr %y) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %next = add i64 %i, 1
  %left = getelementptr double, ptr %x, i64 %i
  %right = getelementptr double, ptr %x, i64 %next
  %out = getelementptr double, ptr %y, i64 %i
  %a = load double, ptr %left
  %b = load double, ptr %right
  %product = fmul double %a, %b
  store double %product, ptr %out
  %done = icmp eq i64 %next, 3
  br i1 %done, label %exit, label %loop
exit:
  ret void
}

; CASE: the alignment of runs
; RUN: --differentiate=f --activities=active
; check: @d_f_reverse
; unordered: store float $(=%\d+), ptr $(=%\d+), align 4
; unordered: store double $(=%\d+), ptr $(=%\d+), align 8
define { i32, float, double } @f(ptr %x) {
  %all = load { i32, float, double }, ptr %x, align 16, !tbaa !0
  ret { i32, float, double } %all
}
!0 = !{!1, !1, i64 0}
!1 = !{!"jtbaa_mutab", !2, i64 0}
!2 = !{!"jtbaa"}

; CASE: a constant address gets nothing
; RUN: --differentiate=f --activities=const,active
; check: @d_f_reverse(double %0, double %1)
; not: store
define double @f(ptr %c, double %x) {
  %factor = load double, ptr %c
  %product = fmul double %factor, %x
  ret double %product
}

; CASE: NVPTX is parallel, but not on the stack
; RUN: --differentiate=f --activities=active,const,const
; check: @d_f_reverse
; not: atomicrmw
; check: = fadd
; nextln: store double
; check: atomicrmw fadd ptr addrspace(1) %0
; not: atomicrmw
target triple = "nvptx64-nvidia-cuda"
define double @f(ptr addrspace(1) %x, i64 %i, i64 %j) {
  %slot = alloca [4 x double]
  %a = load double, ptr addrspace(1) %x
  %to = getelementptr double, ptr %slot, i64 %i
  store double %a, ptr %to
  %from = getelementptr double, ptr %slot, i64 %j
  %b = load double, ptr %from
  ret double %b
}

; CASE: AMD's constant space is written as global
; RUN: --differentiate=f --activities=active,active
; check: @d_f_reverse
; unordered: addrspacecast ptr addrspace(4) %0 to ptr addrspace(1)
; unordered: addrspacecast ptr addrspace(4) %1 to ptr addrspace(1)
; unordered: atomicrmw fadd ptr addrspace(1)
; unordered: store double $(=%\d+), ptr addrspace(1)
target triple = "amdgcn-amd-amdhsa"
define double @f(ptr addrspace(4) %x, ptr addrspace(4) "enzyme_elementwise_read" %own) {
  %a = load double, ptr addrspace(4) %x
  %b = load double, ptr addrspace(4) %own
  %sum = fadd double %a, %b
  ret double %sum
}

; CASE: an elementwise parameter
; RUN: --differentiate=f --activities=active,active --parallel
; check: @d_f_reverse
; not: atomicrmw
; check: store double $(=%\d+), ptr %1
; check: atomicrmw fadd ptr %0
; not: atomicrmw
define double @f(ptr %x, ptr "enzyme_elementwise_read" %own) {
  %a = load double, ptr %x
  %b = load double, ptr %own
  %sum = fadd double %a, %b
  ret double %sum
}

; CASE: an elementwise function
; RUN: --differentiate=f --activities=active --parallel
; not: atomicrmw
; check: store double $(=%\d+), ptr %0
; not: atomicrmw
@text = private constant [24 x i8] c"enzyme_elementwise_read\00"
@llvm.global.annotations = appending global [1 x { ptr, ptr }] [{ ptr, ptr } { ptr @f, ptr @text }], section "llvm.metadata"
define double @f(ptr %x) {
  %a = load double, ptr %x
  ret double %a
}

; CASE: lanes have disjoint scopes, and none of the load's facts
; RUN: --differentiate=f --activities=active --width=2
; check: load double, ptr %0, align 8, !invariant.load $(=!\d+), !alias.scope $(primal=!\d+)
; check: @d_f_reverse
; check: load double, ptr %1, align 8, !tbaa $(tag=!\d+), !alias.scope $(second=!\d+), !noalias $(not_second=!\d+)$(=\n)
; check: store double $(=%\d+), ptr %1, align 8, !tbaa $tag, !alias.scope $second, !noalias $not_second
; check: load double, ptr %0, align 8, !tbaa $tag, !alias.scope $(first=!\d+), !noalias $(not_first=!\d+)$(=\n)
; check: $primal = !{$(p=!\d+)}
; check: $second = !{$(b=!\d+)}
; check: $not_second = !{$p, $(a=!\d+)}
; check: $first = !{$a}
; check: $not_first = !{$p, $b}
define double @f(ptr %x) {
  %a = load double, ptr %x, align 8, !invariant.load !{}, !noundef !{}
  ret double %a
}

; CASE: atomic additions of the program
; RUN-JACOBIAN:
; at: 2 3
; value: 5
; slopes: 3 1
; RUN: --differentiate=f --activities=active,active --mode=forward
; check: atomicrmw fadd ptr %2, double $(=%\d+) seq_cst
; check: atomicrmw fadd ptr %3, double $(=%\d+) seq_cst
define void @f(ptr %x, ptr %y) {
  %x1 = getelementptr double, ptr %x, i64 1
  %a = load double, ptr %x
  %b = load double, ptr %x1
  %product = fmul double %a, %b
  atomicrmw fadd ptr %y, double %product seq_cst
  atomicrmw fsub ptr %y, double %b monotonic
  atomicrmw fadd ptr %y, double 2.0 monotonic
  ret void
}

; CASE: the old value of an atomic addition is refused
; RUN: --differentiate=f --activities=active,active
; check: note: the derivative throws if an atomic operation moves active data
define double @f(ptr %total, double %x) {
  %old = atomicrmw fadd ptr %total, double %x monotonic
  ret double %old
}

; CASE: the sanitiser sees sums and atomic operands
; RUN: --differentiate=f --activities=active --check-nan
; check: note: the derivative throws if a derivative became NaN
; check: $(sum=%\d+) = fadd
; check: fcmp uno double $sum, $sum
; check: store double $sum
; RUN: --differentiate=f --activities=active --check-nan --parallel
; check: fcmp uno double %1, %1
; check: atomicrmw fadd ptr %0, double %1
define double @f(ptr %x) {
  %a = load double, ptr %x
  ret double %a
}

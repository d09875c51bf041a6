; Ways of calling, and code, that the engine does not have.

; CASE: another address space
; RUN-FAIL: --differentiate=f
; check: code outside address space 0 in f
define void @f() addrspace(1) {
  ret void
}

; CASE: a null personality
; RUN-FAIL: --differentiate=f
; check: a personality that is no function in f
define void @f() personality ptr null {
  ret void
}

; CASE: swifterror
; RUN-FAIL: --differentiate=f
; check: a swifterror parameter in f
define void @f(ptr swifterror %a) {
  ret void
}

; CASE: swiftself on an aggregate
; RUN: --differentiate=f --activities=const,const --mode=forward
; check: @d_f(ptr %0, ptr %1)
define void @f([2 x ptr] swiftself %a) {
  ret void
}

; CASE: objects without roots
; RUN-FAIL: --differentiate=f
; check: without a root list in f
define void @f(ptr sret({ ptr addrspace(10), double }) %a, double %x) {
  ret void
}

; CASE: a choice of interior pointers
; RUN-FAIL: --differentiate=f --activities=active,const
; check: a choice of pointers into unknown objects in f
define double @f(ptr addrspace(11) %x, i1 %c) {
entry:
  br i1 %c, label %other, label %join
other:
  %y = call ptr addrspace(11) @next(ptr addrspace(11) %x)
  br label %join
join:
  %p = phi ptr addrspace(11) [ %x, %entry ], [ %y, %other ]
  %a = load double, ptr addrspace(11) %p
  ret double %a
}
define ptr addrspace(11) @next(ptr addrspace(11) %x) {
  %y = getelementptr double, ptr addrspace(11) %x, i64 1
  ret ptr addrspace(11) %y
}

; CASE: a lane beyond the end
; RUN: --differentiate=f --activities=active,const --mode=forward
; check: @d_f(
define <2 x double> @f(<2 x double> %x, ptr %p) {
  %all = insertelement <2 x ptr> undef, ptr %p, i64 3
  %one = extractelement <2 x ptr> %all, i64 1000
  store volatile i8 0, ptr %one
  %y = call <2 x double> @llvm.masked.gather.v2f64.v2p0(<2 x ptr> %all, i32 8, <2 x i1> zeroinitializer, <2 x double> %x)
  ret <2 x double> %y
}
declare <2 x double> @llvm.masked.gather.v2f64.v2p0(<2 x ptr>, i32, <2 x i1>, <2 x double>)

; CASE: a handler that stays open
; RUN-FAIL: --differentiate=f --activities=const
; check: error: f does not leave the exception handlers that it enters
define void @f(ptr %task) {
  %entered = call { i32, ptr } @julia.except_enter(ptr %task)
  call void @ijl_pop_handler(ptr %task, i32 0)
  ret void
}
declare { i32, ptr } @julia.except_enter(ptr)
declare void @ijl_pop_handler(ptr, i32)

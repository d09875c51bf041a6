; RUN-FAIL: --passes=preserve-nvvm
declare void @f(ptr)
declare void @f__enzyme_function_like(...)
@variable = global i8 0
@empty = constant [1 x i8] zeroinitializer

; CASE: p1_empty_string
; check: error: P1
@__enzyme_function_like = global [2 x ptr] [ptr @f, ptr @empty]

; CASE: p1_empty_suffix
; check: error: P1
@__enzyme_function_like__ = global ptr @f

; CASE: p1_fortran
; check: error: P1
@enzyme_math_ = external global i8
define void @main() {
  call void (...) @f__enzyme_function_like(ptr @f, ptr @enzyme_math_)
  ret void
}

; CASE: p2_target
; check: error: P2
@__enzyme_function_like = global [2 x ptr] [ptr @variable, ptr @empty]

; CASE: p2_name
; check: error: P2
@__enzyme_function_like = global [2 x ptr] [ptr @f, ptr @f]

; CASE: p2_rule
; check: error: P2
@__enzyme_register_derivative = global [2 x ptr] [ptr @f, ptr @variable]

; CASE: p2_variable
; check: error: P2
@__enzyme_inactive_global = global ptr @f

; CASE: p2_function
; check: error: P2
@__enzyme_inactivefn = global ptr null

; CASE: p2_index
; check: error: P2
@__enzyme_allocation_like = global [4 x ptr] [ptr @f, ptr @f, ptr @empty, ptr @f]

; CASE: p2_fortran
; check: error: P2
@enzyme_math_ = external global i8
define void @main() {
  call void (...) @f__enzyme_function_like(ptr @f, ptr @variable)
  ret void
}

; CASE: p4_no_initialiser
; check: error: P4
@__enzyme_register_derivative = external global [2 x ptr]

; CASE: p4_no_aggregate
; check: error: P4
@__enzyme_register_splitderivative = global ptr @f

; CASE: p4_too_few_rules
; check: error: P4
@__enzyme_register_gradient = global [2 x ptr] [ptr @f, ptr @f]

; CASE: p4_no_name
; check: error: P4
@__enzyme_function_like = global [1 x ptr] [ptr @f]

; CASE: p4_allocation
; check: error: P4
@__enzyme_allocation_like = global [5 x ptr] [ptr @f, ptr @f, ptr @empty, ptr @f, ptr @f]

; CASE: p4_fortran
; check: error: P4
@enzyme_math_ = external global i8
define void @main() {
  call void (...) @f__enzyme_function_like(ptr @f)
  ret void
}

; CASE: p5_unknown
; check: error: P5
@option = constant [7 x i8] c"inline\00"
@__enzyme_register_gradient = global [4 x ptr] [ptr @f, ptr @f, ptr @f, ptr @option]

; CASE: p5_not_decimal
; check: error: P5
@option = constant [10 x i8] c"byref_0x1\00"
@__enzyme_register_gradient = global [4 x ptr] [ptr @f, ptr @f, ptr @f, ptr @option]

; CASE: p5_not_a_string
; check: error: P5
@__enzyme_register_gradient = global [4 x ptr] [ptr @f, ptr @f, ptr @f, ptr @f]

; CASE: p6_no_type
; check: error: P6
@option = constant [8 x i8] c"byref_0\00"
@__enzyme_register_gradient = global [4 x ptr] [ptr @f, ptr @f, ptr @f, ptr @option]

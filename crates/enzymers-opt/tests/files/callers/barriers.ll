; RUN-STABLE: --passes=enzyme-fixup-julia
define void @f(ptr addrspace(11) "enzyme_sret"="test_type" %out) {
  store ptr addrspace(10) null, ptr addrspace(11) %out
  ret void
}

; CASE: interior_pointer
; check: call void @f(
; nextln: $(child=%\d+) = load ptr addrspace(10), ptr %stack_sret
; nextln: store ptr addrspace(10) $child, ptr addrspace(11) %field
; nextln: call void (ptr addrspace(10), ...) @julia.write_barrier(ptr addrspace(10) %parent, ptr addrspace(10) $child)
define void @caller(ptr addrspace(10) %parent) {
  %inside = addrspacecast ptr addrspace(10) %parent to ptr addrspace(11)
  %field = getelementptr i8, ptr addrspace(11) %inside, i64 8
  call void @f(ptr addrspace(11) %field)
  ret void
}

; CASE: choice_of_objects_in_a_loop
; check: $(chosen=%\d+) = select i1 %c, ptr addrspace(10) %a, ptr addrspace(10) %b
; check: $(parent=%\d+) = phi ptr addrspace(10) [ $chosen, %entry ]
; check: @julia.write_barrier(ptr addrspace(10) $parent,
define void @caller(ptr addrspace(10) %a, ptr addrspace(10) %b, i1 %c) {
entry:
  %in_a = addrspacecast ptr addrspace(10) %a to ptr addrspace(11)
  %in_b = addrspacecast ptr addrspace(10) %b to ptr addrspace(11)
  %start = select i1 %c, ptr addrspace(11) %in_a, ptr addrspace(11) %in_b
  br label %loop
loop:
  %field = phi ptr addrspace(11) [ %start, %entry ], [ %next, %loop ]
  call void @f(ptr addrspace(11) %field)
  %next = getelementptr i8, ptr addrspace(11) %field, i64 8
  br label %loop
}

; CASE: loaded_data
; check: @julia.write_barrier(ptr addrspace(10) %memory,
declare ptr addrspace(13) @julia.gc_loaded(ptr addrspace(10), ptr)
define void @caller(ptr addrspace(10) %memory, ptr %data) {
  %loaded = call ptr addrspace(13) @julia.gc_loaded(ptr addrspace(10) %memory, ptr %data)
  %field = addrspacecast ptr addrspace(13) %loaded to ptr addrspace(11)
  call void @f(ptr addrspace(11) %field)
  ret void
}

; CASE: none_for_the_stack
; check: %slots = alloca
; not: write_barrier
define void @caller() {
  %slots = alloca [2 x ptr addrspace(10)]
  %field = addrspacecast ptr %slots to ptr addrspace(11)
  call void @f(ptr addrspace(11) %field)
  ret void
}

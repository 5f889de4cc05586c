; References, in implicit form and as explicit statepoints.
declare ptr addrspace(1) @allocate(i64)
declare void @poll()
declare i32 @personality(...)
declare token @llvm.experimental.gc.statepoint.p0(i64, i32, ptr, i32, i32, ...)
declare ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token, i32, i32)
declare ptr addrspace(1) @llvm.experimental.gc.result.p1(token)

define i64 @implicit(<2 x ptr addrspace(1)> %pair, i1 %which, i24 %odd) gc "statepoint-example" personality ptr @personality {
entry:
  %fields = getelementptr i64, <2 x ptr addrspace(1)> %pair, <2 x i64> <i64 1, i64 2>
  %lane = extractelement <2 x ptr addrspace(1)> %fields, i1 %which
  %new = invoke ptr addrspace(1) @allocate(i64 16) [ "deopt"(i24 %odd, ptr addrspace(1) null) ] to label %join unwind label %pad
pad:
  %thrown = landingpad { ptr, i32 } cleanup
  br i1 %which, label %join, label %again
again:
  resume { ptr, i32 } %thrown
join:
  %either = phi ptr addrspace(1) [ %new, %entry ], [ %lane, %pad ]
  call void @poll()
  %value = load i64, ptr addrspace(1) %either, align 8
  ret i64 %value
}

define ptr addrspace(1) @explicit(ptr addrspace(1) %object, i64 %index) gc "statepoint-example" {
  %inner = getelementptr i8, ptr addrspace(1) %object, i64 %index
  %token = call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(i64 5, i32 0, ptr elementtype(ptr addrspace(1) (i64)) @allocate, i32 1, i32 0, i64 8, i32 0, i32 0) [ "gc-live"(ptr addrspace(1) %object, ptr addrspace(1) %inner) ]
  %new = call ptr addrspace(1) @llvm.experimental.gc.result.p1(token %token)
  %moved = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %token, i32 0, i32 1)
  store ptr addrspace(1) %new, ptr addrspace(1) %moved, align 8
  ret ptr addrspace(1) %new
}

; What runtimes that were written for LLVM use beyond plain calls: a root in an
; alloca, the base of a derived pointer, and references in a struct result.
target triple = "x86_64-pc-linux-gnu"

%"some.fields" = type { i64, ptr addrspace(1) }

declare ptr addrspace(1) @gc_alloc(i32, i32)
declare void @gc_collect()

define %"some.fields" @boxed(i64 %n) gc "statepoint-example" {
  %box = call ptr addrspace(1) @gc_alloc(i32 0, i32 16)
  store i64 %n, ptr addrspace(1) %box
  %part = insertvalue %"some.fields" zeroinitializer, i64 3, 0
  %r = insertvalue %"some.fields" %part, ptr addrspace(1) %box, 1
  ret %"some.fields" %r
}

define i64 @through_a_slot(ptr addrspace(1) %box) gc "statepoint-example" {
  %slot = alloca ptr addrspace(1)
  store ptr addrspace(1) %box, ptr %slot
  call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(i64 0, i32 0,
      ptr elementtype(void ()) @gc_collect, i32 0, i32 0, i32 0, i32 0) [ "gc-live"(ptr %slot) ]
  %moved = load ptr addrspace(1), ptr %slot
  %n = load i64, ptr addrspace(1) %moved
  ret i64 %n
}

define i64 @program(i64 %scale) gc "statepoint-example" {
  %first = call %"some.fields" @boxed(i64 500)
  %box = extractvalue %"some.fields" %first, 1
  %three = extractvalue %"some.fields" %first, 0
  %inner = getelementptr i64, ptr addrspace(1) %box, i64 %scale
  call void @gc_collect()
  %base = call ptr addrspace(1) @llvm.experimental.gc.get.pointer.base.p1.p1(ptr addrspace(1) %inner)
  %offset = call i64 @llvm.experimental.gc.get.pointer.offset.p1(ptr addrspace(1) %inner)
  %n = call i64 @through_a_slot(ptr addrspace(1) %base)
  %sum = add i64 %n, %offset
  %r = add i64 %sum, %three
  ret i64 %r
}

; ModuleID = 'samples.cpp'
source_filename = "samples.cpp"
target datalayout = "e-m:e-p:32:32:32-a:0-n16:32-i64:64:64-i32:32:32-i16:16:16-i1:8:8-f32:32:32-f64:64:64-v32:32:32-v64:64:64-v512:512:512-v1024:1024:1024-v2048:2048:2048"
target triple = "hexagon-unknown-linux-musl"

%struct.Point = type { i32, double, [9 x i8] }
%struct.__va_list_tag = type { ptr, ptr, ptr }
%struct.Guard = type { i8 }

@points = dso_local global [2 x { i8, i8, i8, double, [9 x i8] }] [{ i8, i8, i8, double, [9 x i8] } { i8 -63, i8 -1, i8 -1, double 5.000000e-01, [9 x i8] c"gr\C3\B6\C3\9Fe\00\00" }, { i8, i8, i8, double, [9 x i8] } zeroinitializer], align 8
@.str = private unnamed_addr constant [5 x i8] c"text\00", align 1
@table = dso_local local_unnamed_addr global [2 x ptr] [ptr getelementptr (i8, ptr @points, i64 40), ptr @.str], align 8
@_ZZ9interpretPKhyE8handlers = internal unnamed_addr constant [3 x ptr] [ptr blockaddress(@_Z9interpretPKhy, %4), ptr blockaddress(@_Z9interpretPKhy, %18), ptr blockaddress(@_Z9interpretPKhy, %20)], align 8
@_ZL5depth = internal thread_local global i32 0, align 4
@.str.1 = private unnamed_addr constant [3 x i8] c"%f\00", align 1

; Function Attrs: mustprogress nofree norecurse nosync nounwind willreturn memory(argmem: read)
define dso_local noundef i32 @_Z3sumPKsi(ptr nocapture noundef readonly %0, i32 noundef %1) local_unnamed_addr #0 {
  %3 = icmp sgt i32 %1, 0
  br i1 %3, label %6, label %4

4:                                                ; preds = %6, %2
  %5 = phi i32 [ 0, %2 ], [ %12, %6 ]
  ret i32 %5

6:                                                ; preds = %2, %6
  %7 = phi i32 [ %13, %6 ], [ 0, %2 ]
  %8 = phi i32 [ %12, %6 ], [ 0, %2 ]
  %9 = getelementptr inbounds i16, ptr %0, i32 %7
  %10 = load i16, ptr %9, align 2, !tbaa !3
  %11 = sext i16 %10 to i32
  %12 = add nsw i32 %8, %11
  %13 = add nuw nsw i32 %7, 1
  %14 = icmp eq i32 %13, %1
  br i1 %14, label %4, label %6, !llvm.loop !7
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite)
declare void @llvm.lifetime.start.p0(i64 immarg, ptr nocapture) #1

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite)
declare void @llvm.lifetime.end.p0(i64 immarg, ptr nocapture) #1

; Function Attrs: mustprogress nofree norecurse nosync nounwind willreturn memory(argmem: readwrite)
define dso_local void @_Z5moved5PointDv4_f(ptr dead_on_unwind noalias nocapture writable writeonly sret(%struct.Point) align 8 %0, ptr nocapture noundef byval(%struct.Point) align 8 %1, <4 x float> noundef %2) local_unnamed_addr #2 {
  %4 = shufflevector <4 x float> %2, <4 x float> poison, <4 x i32> <i32 poison, i32 2, i32 1, i32 poison>
  %5 = fmul <4 x float> %4, %2
  %6 = extractelement <4 x float> %5, i64 1
  %7 = load i32, ptr %1, align 8
  %8 = shl i32 %7, 27
  %9 = ashr exact i32 %8, 27
  %10 = sitofp i32 %9 to float
  %11 = fadd float %6, %10
  %12 = fptosi float %11 to i32
  %13 = and i32 %12, 31
  %14 = and i32 %7, -32
  %15 = or disjoint i32 %13, %14
  store i32 %15, ptr %1, align 8
  %16 = getelementptr inbounds i8, ptr %1, i32 8
  %17 = load double, ptr %16, align 8, !tbaa !10
  %18 = extractelement <4 x float> %5, i64 2
  %19 = fpext float %18 to double
  %20 = tail call double @llvm.maxnum.f64(double %17, double %19)
  store double %20, ptr %16, align 8, !tbaa !10
  call void @llvm.memcpy.p0.p0.i32(ptr noundef nonnull align 8 dereferenceable(32) %0, ptr noundef nonnull align 8 dereferenceable(32) %1, i32 32, i1 false), !tbaa.struct !14
  ret void
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare double @llvm.maxnum.f64(double, double) #3

; Function Attrs: mustprogress nocallback nofree nounwind willreturn memory(argmem: readwrite)
declare void @llvm.memcpy.p0.p0.i32(ptr noalias nocapture writeonly, ptr noalias nocapture readonly, i32, i1 immarg) #4

; Function Attrs: mustprogress nounwind
define dso_local noundef i32 @_Z9interpretPKhy(ptr nocapture noundef readonly %0, i64 noundef %1) #5 {
  %3 = getelementptr inbounds i8, ptr %0, i32 1
  br label %32

4:                                                ; preds = %32
  %5 = load i8, ptr %34, align 1, !tbaa !15
  %6 = zext i8 %5 to i64
  %7 = tail call { i64, i1 } @llvm.uadd.with.overflow.i64(i64 %33, i64 %6)
  %8 = extractvalue { i64, i1 } %7, 1
  br i1 %8, label %9, label %10

9:                                                ; preds = %4
  tail call void @llvm.trap()
  unreachable

10:                                               ; preds = %4
  %11 = extractvalue { i64, i1 } %7, 0
  %12 = getelementptr inbounds i8, ptr %34, i32 1
  br label %13

13:                                               ; preds = %10, %18
  %14 = phi i32 [ 2, %10 ], [ 1, %18 ]
  %15 = phi i64 [ %11, %10 ], [ %19, %18 ]
  %16 = phi ptr [ %12, %10 ], [ %34, %18 ]
  %17 = getelementptr inbounds i8, ptr %34, i32 %14
  br label %32

18:                                               ; preds = %32
  %19 = tail call i64 @llvm.fshl.i64(i64 %33, i64 %33, i64 3)
  br label %13

20:                                               ; preds = %32
  switch i64 %33, label %26 [
    i64 1, label %21
    i64 2, label %24
    i64 9, label %24
  ]

21:                                               ; preds = %20
  %22 = tail call align 4 ptr @llvm.threadlocal.address.p0(ptr align 4 @_ZL5depth)
  %23 = atomicrmw add ptr %22, i32 2 seq_cst, align 4
  br label %30

24:                                               ; preds = %20, %20
  %25 = tail call noundef i32 (ptr, ...) @_Z8externalPKcz(ptr noundef nonnull @.str.1, double noundef 1.500000e+00) #12
  br label %30

26:                                               ; preds = %20
  %27 = tail call range(i64 0, 65) i64 @llvm.ctpop.i64(i64 %33)
  %28 = trunc nuw nsw i64 %27 to i32
  %29 = udiv i32 %28, 7
  br label %30

30:                                               ; preds = %26, %24, %21
  %31 = phi i32 [ %29, %26 ], [ %25, %24 ], [ %23, %21 ]
  ret i32 %31

32:                                               ; preds = %13, %2
  %33 = phi i64 [ %1, %2 ], [ %15, %13 ]
  %34 = phi ptr [ %3, %2 ], [ %17, %13 ]
  %35 = phi ptr [ %0, %2 ], [ %16, %13 ]
  %36 = load i8, ptr %35, align 1, !tbaa !15
  %37 = zext i8 %36 to i32
  %38 = getelementptr inbounds [3 x ptr], ptr @_ZZ9interpretPKhyE8handlers, i32 0, i32 %37
  %39 = load ptr, ptr %38, align 4, !tbaa !17
  indirectbr ptr %39, [label %4, label %18, label %20]
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare { i64, i1 } @llvm.uadd.with.overflow.i64(i64, i64) #3

; Function Attrs: cold noreturn nounwind memory(inaccessiblemem: write)
declare void @llvm.trap() #6

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare nonnull ptr @llvm.threadlocal.address.p0(ptr nonnull) #3

declare dso_local noundef i32 @_Z8externalPKcz(ptr noundef, ...) local_unnamed_addr #7

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.ctpop.i64(i64) #3

; Function Attrs: mustprogress nounwind
define dso_local noundef i32 @_Z5firstiz(i32 noundef %0, ...) local_unnamed_addr #5 {
  %2 = alloca [1 x %struct.__va_list_tag], align 8
  %3 = alloca %struct.Guard, align 1
  call void @llvm.lifetime.start.p0(i64 12, ptr nonnull %2) #13
  call void @llvm.va_start.p0(ptr nonnull %2)
  %4 = alloca i8, i32 %0, align 8
  %5 = load ptr, ptr %2, align 8
  %6 = getelementptr inbounds i8, ptr %2, i32 4
  %7 = load ptr, ptr %6, align 4
  %8 = getelementptr i8, ptr %5, i32 4
  %9 = icmp sgt ptr %8, %7
  br i1 %9, label %10, label %14

10:                                               ; preds = %1
  %11 = getelementptr inbounds i8, ptr %2, i32 8
  %12 = load ptr, ptr %11, align 8
  %13 = getelementptr i8, ptr %12, i32 4
  store ptr %13, ptr %11, align 8
  br label %14

14:                                               ; preds = %1, %10
  %15 = phi ptr [ %13, %10 ], [ %8, %1 ]
  %16 = phi ptr [ %12, %10 ], [ %5, %1 ]
  store ptr %15, ptr %2, align 8
  %17 = load i32, ptr %16, align 4, !tbaa !19
  %18 = trunc i32 %17 to i8
  call void @llvm.memset.p0.i32(ptr nonnull align 8 %4, i8 %18, i32 %0, i1 false)
  call void @llvm.lifetime.start.p0(i64 1, ptr nonnull %3) #13
  %19 = call noundef i32 (ptr, ...) @_Z8externalPKcz(ptr noundef nonnull %4) #12
  call void @_ZN5GuardD1Ev(ptr noundef nonnull align 1 dereferenceable(1) %3) #12
  call void @llvm.lifetime.end.p0(i64 1, ptr nonnull %3) #13
  call void @llvm.lifetime.end.p0(i64 12, ptr nonnull %2) #13
  ret i32 %19
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn
declare void @llvm.va_start.p0(ptr) #8

; Function Attrs: mustprogress nocallback nofree nounwind willreturn memory(argmem: write)
declare void @llvm.memset.p0.i32(ptr nocapture writeonly, i8, i32, i1 immarg) #9

; Function Attrs: nounwind
declare dso_local void @_ZN5GuardD1Ev(ptr noundef nonnull align 1 dereferenceable(1)) unnamed_addr #10

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.fshl.i64(i64, i64, i64) #11

attributes #0 = { mustprogress nofree norecurse nosync nounwind willreturn memory(argmem: read) "frame-pointer"="all" "no-builtin-printf" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="hexagonv67" "target-features"="+v67,-long-calls" }
attributes #1 = { mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite) }
attributes #2 = { mustprogress nofree norecurse nosync nounwind willreturn memory(argmem: readwrite) "frame-pointer"="all" "no-builtin-printf" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="hexagonv67" "target-features"="+v67,-long-calls" }
attributes #3 = { mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #4 = { mustprogress nocallback nofree nounwind willreturn memory(argmem: readwrite) }
attributes #5 = { mustprogress nounwind "frame-pointer"="all" "no-builtin-printf" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="hexagonv67" "target-features"="+v67,-long-calls" }
attributes #6 = { cold noreturn nounwind memory(inaccessiblemem: write) }
attributes #7 = { "frame-pointer"="all" "no-builtin-printf" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="hexagonv67" "target-features"="+v67,-long-calls" }
attributes #8 = { mustprogress nocallback nofree nosync nounwind willreturn }
attributes #9 = { mustprogress nocallback nofree nounwind willreturn memory(argmem: write) }
attributes #10 = { nounwind "frame-pointer"="all" "no-builtin-printf" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="hexagonv67" "target-features"="+v67,-long-calls" }
attributes #11 = { nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #12 = { nounwind "no-builtin-printf" }
attributes #13 = { nounwind }

!llvm.module.flags = !{!0, !1}
!llvm.ident = !{!2}

!0 = !{i32 1, !"wchar_size", i32 4}
!1 = !{i32 7, !"frame-pointer", i32 2}
!2 = !{!"Debian clang version 19.1.7 (3~deb12u1)"}
!3 = !{!4, !4, i64 0}
!4 = !{!"short", !5, i64 0}
!5 = !{!"omnipotent char", !6, i64 0}
!6 = !{!"Simple C++ TBAA"}
!7 = distinct !{!7, !8, !9}
!8 = !{!"llvm.loop.mustprogress"}
!9 = !{!"llvm.loop.unroll.disable"}
!10 = !{!11, !13, i64 8}
!11 = !{!"_ZTS5Point", !12, i64 0, !12, i64 0, !13, i64 8, !5, i64 16}
!12 = !{!"int", !5, i64 0}
!13 = !{!"double", !5, i64 0}
!14 = !{i64 0, i64 4, !15, i64 8, i64 8, !16, i64 16, i64 9, !15}
!15 = !{!5, !5, i64 0}
!16 = !{!13, !13, i64 0}
!17 = !{!18, !18, i64 0}
!18 = !{!"any pointer", !5, i64 0}
!19 = !{!12, !12, i64 0}

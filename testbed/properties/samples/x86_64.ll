; ModuleID = 'samples.cpp'
source_filename = "samples.cpp"
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-pc-linux-gnu"

%struct.Point = type { i32, double, [9 x i8] }
%struct.__va_list_tag = type { i32, i32, ptr, ptr }
%struct.Guard = type { i8 }

@points = dso_local global [2 x { i8, i8, i8, double, [9 x i8] }] [{ i8, i8, i8, double, [9 x i8] } { i8 -63, i8 -1, i8 -1, double 5.000000e-01, [9 x i8] c"gr\C3\B6\C3\9Fe\00\00" }, { i8, i8, i8, double, [9 x i8] } zeroinitializer], align 16
@.str = private unnamed_addr constant [5 x i8] c"text\00", align 1
@table = dso_local local_unnamed_addr global [2 x ptr] [ptr getelementptr (i8, ptr @points, i64 40), ptr @.str], align 16
@_ZZ9interpretPKhyE8handlers = internal unnamed_addr constant [3 x ptr] [ptr blockaddress(@_Z9interpretPKhy, %4), ptr blockaddress(@_Z9interpretPKhy, %18), ptr blockaddress(@_Z9interpretPKhy, %20)], align 16
@_ZL5depth = internal thread_local global i32 0, align 4
@.str.1 = private unnamed_addr constant [3 x i8] c"%f\00", align 1
@_ZTIi = external constant ptr

; Function Attrs: mustprogress nofree norecurse nosync nounwind willreturn memory(argmem: read) uwtable
define dso_local noundef i64 @_Z3sumPKsi(ptr nocapture noundef readonly %0, i32 noundef %1) local_unnamed_addr #0 {
  %3 = icmp sgt i32 %1, 0
  br i1 %3, label %4, label %30

4:                                                ; preds = %2
  %5 = zext nneg i32 %1 to i64
  %6 = icmp ult i32 %1, 4
  br i1 %6, label %7, label %10

7:                                                ; preds = %26, %4
  %8 = phi i64 [ 0, %4 ], [ %11, %26 ]
  %9 = phi i64 [ 0, %4 ], [ %28, %26 ]
  br label %32

10:                                               ; preds = %4
  %11 = and i64 %5, 2147483644
  br label %12

12:                                               ; preds = %12, %10
  %13 = phi i64 [ 0, %10 ], [ %24, %12 ]
  %14 = phi <2 x i64> [ zeroinitializer, %10 ], [ %22, %12 ]
  %15 = phi <2 x i64> [ zeroinitializer, %10 ], [ %23, %12 ]
  %16 = getelementptr inbounds i16, ptr %0, i64 %13
  %17 = getelementptr inbounds i8, ptr %16, i64 4
  %18 = load <2 x i16>, ptr %16, align 2, !tbaa !5
  %19 = load <2 x i16>, ptr %17, align 2, !tbaa !5
  %20 = sext <2 x i16> %18 to <2 x i64>
  %21 = sext <2 x i16> %19 to <2 x i64>
  %22 = add <2 x i64> %14, %20
  %23 = add <2 x i64> %15, %21
  %24 = add nuw i64 %13, 4
  %25 = icmp eq i64 %24, %11
  br i1 %25, label %26, label %12, !llvm.loop !9

26:                                               ; preds = %12
  %27 = add <2 x i64> %23, %22
  %28 = tail call i64 @llvm.vector.reduce.add.v2i64(<2 x i64> %27)
  %29 = icmp eq i64 %11, %5
  br i1 %29, label %30, label %7

30:                                               ; preds = %32, %26, %2
  %31 = phi i64 [ 0, %2 ], [ %28, %26 ], [ %38, %32 ]
  ret i64 %31

32:                                               ; preds = %7, %32
  %33 = phi i64 [ %39, %32 ], [ %8, %7 ]
  %34 = phi i64 [ %38, %32 ], [ %9, %7 ]
  %35 = getelementptr inbounds i16, ptr %0, i64 %33
  %36 = load i16, ptr %35, align 2, !tbaa !5
  %37 = sext i16 %36 to i64
  %38 = add nsw i64 %34, %37
  %39 = add nuw nsw i64 %33, 1
  %40 = icmp eq i64 %39, %5
  br i1 %40, label %30, label %32, !llvm.loop !13
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite)
declare void @llvm.lifetime.start.p0(i64 immarg, ptr nocapture) #1

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite)
declare void @llvm.lifetime.end.p0(i64 immarg, ptr nocapture) #1

; Function Attrs: mustprogress nofree norecurse nosync nounwind willreturn memory(argmem: readwrite) uwtable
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
  %16 = getelementptr inbounds i8, ptr %1, i64 8
  %17 = load double, ptr %16, align 8, !tbaa !14
  %18 = extractelement <4 x float> %5, i64 2
  %19 = fpext float %18 to double
  %20 = tail call double @llvm.maxnum.f64(double %17, double %19)
  store double %20, ptr %16, align 8, !tbaa !14
  call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 8 dereferenceable(32) %0, ptr noundef nonnull align 8 dereferenceable(32) %1, i64 32, i1 false), !tbaa.struct !18
  ret void
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare double @llvm.maxnum.f64(double, double) #3

; Function Attrs: mustprogress nocallback nofree nounwind willreturn memory(argmem: readwrite)
declare void @llvm.memcpy.p0.p0.i64(ptr noalias nocapture writeonly, ptr noalias nocapture readonly, i64, i1 immarg) #4

; Function Attrs: mustprogress uwtable
define dso_local noundef i32 @_Z9interpretPKhy(ptr nocapture noundef readonly %0, i64 noundef %1) #5 {
  %3 = getelementptr inbounds i8, ptr %0, i64 1
  br label %33

4:                                                ; preds = %33
  %5 = load i8, ptr %35, align 1, !tbaa !19
  %6 = zext i8 %5 to i64
  %7 = tail call { i64, i1 } @llvm.uadd.with.overflow.i64(i64 %34, i64 %6)
  %8 = extractvalue { i64, i1 } %7, 1
  br i1 %8, label %9, label %10

9:                                                ; preds = %4
  tail call void @llvm.trap()
  unreachable

10:                                               ; preds = %4
  %11 = extractvalue { i64, i1 } %7, 0
  %12 = getelementptr inbounds i8, ptr %35, i64 1
  br label %13

13:                                               ; preds = %10, %18
  %14 = phi i64 [ 2, %10 ], [ 1, %18 ]
  %15 = phi i64 [ %11, %10 ], [ %19, %18 ]
  %16 = phi ptr [ %12, %10 ], [ %35, %18 ]
  %17 = getelementptr inbounds i8, ptr %35, i64 %14
  br label %33

18:                                               ; preds = %33
  %19 = tail call i64 @llvm.fshl.i64(i64 %34, i64 %34, i64 3)
  br label %13

20:                                               ; preds = %33
  switch i64 %34, label %26 [
    i64 1, label %21
    i64 2, label %24
    i64 9, label %24
  ]

21:                                               ; preds = %20
  %22 = tail call align 4 ptr @llvm.threadlocal.address.p0(ptr align 4 @_ZL5depth)
  %23 = atomicrmw add ptr %22, i32 2 seq_cst, align 4
  br label %31

24:                                               ; preds = %20, %20
  %25 = tail call noundef i32 (ptr, ...) @_Z8externalPKcz(ptr noundef nonnull @.str.1, double noundef 1.500000e+00)
  br label %31

26:                                               ; preds = %20
  %27 = tail call range(i64 0, 65) i64 @llvm.ctpop.i64(i64 %34)
  %28 = trunc nuw nsw i64 %27 to i8
  %29 = udiv i8 %28, 7
  %30 = zext nneg i8 %29 to i32
  br label %31

31:                                               ; preds = %26, %24, %21
  %32 = phi i32 [ %30, %26 ], [ %25, %24 ], [ %23, %21 ]
  ret i32 %32

33:                                               ; preds = %13, %2
  %34 = phi i64 [ %1, %2 ], [ %15, %13 ]
  %35 = phi ptr [ %3, %2 ], [ %17, %13 ]
  %36 = phi ptr [ %0, %2 ], [ %16, %13 ]
  %37 = load i8, ptr %36, align 1, !tbaa !19
  %38 = zext i8 %37 to i64
  %39 = getelementptr inbounds [3 x ptr], ptr @_ZZ9interpretPKhyE8handlers, i64 0, i64 %38
  %40 = load ptr, ptr %39, align 8, !tbaa !21
  indirectbr ptr %40, [label %4, label %18, label %20]
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare { i64, i1 } @llvm.uadd.with.overflow.i64(i64, i64) #3

; Function Attrs: cold noreturn nounwind memory(inaccessiblemem: write)
declare void @llvm.trap() #6

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare nonnull ptr @llvm.threadlocal.address.p0(ptr nonnull) #3

declare noundef i32 @_Z8externalPKcz(ptr noundef, ...) local_unnamed_addr #7

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.ctpop.i64(i64) #3

; Function Attrs: mustprogress uwtable
define dso_local noundef i32 @_Z5firstiz(i32 noundef %0, ...) local_unnamed_addr #5 personality ptr @__gxx_personality_v0 {
  %2 = alloca [1 x %struct.__va_list_tag], align 16
  %3 = alloca %struct.Guard, align 1
  call void @llvm.lifetime.start.p0(i64 24, ptr nonnull %2) #13
  call void @llvm.va_start.p0(ptr nonnull %2)
  %4 = sext i32 %0 to i64
  %5 = alloca i8, i64 %4, align 16
  %6 = load i32, ptr %2, align 16
  %7 = icmp ult i32 %6, 41
  br i1 %7, label %8, label %14

8:                                                ; preds = %1
  %9 = getelementptr inbounds i8, ptr %2, i64 16
  %10 = load ptr, ptr %9, align 16
  %11 = zext nneg i32 %6 to i64
  %12 = getelementptr i8, ptr %10, i64 %11
  %13 = add nuw nsw i32 %6, 8
  store i32 %13, ptr %2, align 16
  br label %18

14:                                               ; preds = %1
  %15 = getelementptr inbounds i8, ptr %2, i64 8
  %16 = load ptr, ptr %15, align 8
  %17 = getelementptr i8, ptr %16, i64 8
  store ptr %17, ptr %15, align 8
  br label %18

18:                                               ; preds = %14, %8
  %19 = phi ptr [ %12, %8 ], [ %16, %14 ]
  %20 = load i32, ptr %19, align 4, !tbaa !23
  %21 = trunc i32 %20 to i8
  call void @llvm.memset.p0.i64(ptr nonnull align 16 %5, i8 %21, i64 %4, i1 false)
  call void @llvm.lifetime.start.p0(i64 1, ptr nonnull %3) #13
  %22 = invoke noundef i32 (ptr, ...) @_Z8externalPKcz(ptr noundef nonnull %5)
          to label %32 unwind label %23

23:                                               ; preds = %18
  %24 = landingpad { ptr, i32 }
          cleanup
          catch ptr @_ZTIi
  %25 = extractvalue { ptr, i32 } %24, 1
  %26 = call i32 @llvm.eh.typeid.for.p0(ptr nonnull @_ZTIi) #13
  %27 = icmp eq i32 %25, %26
  br i1 %27, label %28, label %34

28:                                               ; preds = %23
  %29 = extractvalue { ptr, i32 } %24, 0
  %30 = call ptr @__cxa_begin_catch(ptr %29) #13
  %31 = load i32, ptr %30, align 4, !tbaa !23
  call void @__cxa_end_catch() #13
  br label %32

32:                                               ; preds = %18, %28
  %33 = phi i32 [ %31, %28 ], [ %22, %18 ]
  call void @_ZN5GuardD1Ev(ptr noundef nonnull align 1 dereferenceable(1) %3) #13
  call void @llvm.lifetime.end.p0(i64 1, ptr nonnull %3) #13
  call void @llvm.lifetime.end.p0(i64 24, ptr nonnull %2) #13
  ret i32 %33

34:                                               ; preds = %23
  call void @_ZN5GuardD1Ev(ptr noundef nonnull align 1 dereferenceable(1) %3) #13
  call void @llvm.lifetime.end.p0(i64 1, ptr nonnull %3) #13
  call void @llvm.lifetime.end.p0(i64 24, ptr nonnull %2) #13
  resume { ptr, i32 } %24
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn
declare void @llvm.va_start.p0(ptr) #8

; Function Attrs: mustprogress nocallback nofree nounwind willreturn memory(argmem: write)
declare void @llvm.memset.p0.i64(ptr nocapture writeonly, i8, i64, i1 immarg) #9

declare i32 @__gxx_personality_v0(...)

; Function Attrs: nofree nosync nounwind memory(none)
declare i32 @llvm.eh.typeid.for.p0(ptr) #10

declare ptr @__cxa_begin_catch(ptr) local_unnamed_addr

declare void @__cxa_end_catch() local_unnamed_addr

; Function Attrs: nounwind
declare void @_ZN5GuardD1Ev(ptr noundef nonnull align 1 dereferenceable(1)) unnamed_addr #11

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.fshl.i64(i64, i64, i64) #12

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.vector.reduce.add.v2i64(<2 x i64>) #12

attributes #0 = { mustprogress nofree norecurse nosync nounwind willreturn memory(argmem: read) uwtable "min-legal-vector-width"="0" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="x86-64" "target-features"="+cmov,+cx8,+fxsr,+mmx,+sse,+sse2,+x87" "tune-cpu"="generic" }
attributes #1 = { mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite) }
attributes #2 = { mustprogress nofree norecurse nosync nounwind willreturn memory(argmem: readwrite) uwtable "min-legal-vector-width"="128" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="x86-64" "target-features"="+cmov,+cx8,+fxsr,+mmx,+sse,+sse2,+x87" "tune-cpu"="generic" }
attributes #3 = { mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #4 = { mustprogress nocallback nofree nounwind willreturn memory(argmem: readwrite) }
attributes #5 = { mustprogress uwtable "min-legal-vector-width"="0" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="x86-64" "target-features"="+cmov,+cx8,+fxsr,+mmx,+sse,+sse2,+x87" "tune-cpu"="generic" }
attributes #6 = { cold noreturn nounwind memory(inaccessiblemem: write) }
attributes #7 = { "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="x86-64" "target-features"="+cmov,+cx8,+fxsr,+mmx,+sse,+sse2,+x87" "tune-cpu"="generic" }
attributes #8 = { mustprogress nocallback nofree nosync nounwind willreturn }
attributes #9 = { mustprogress nocallback nofree nounwind willreturn memory(argmem: write) }
attributes #10 = { nofree nosync nounwind memory(none) }
attributes #11 = { nounwind "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="x86-64" "target-features"="+cmov,+cx8,+fxsr,+mmx,+sse,+sse2,+x87" "tune-cpu"="generic" }
attributes #12 = { nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #13 = { nounwind }

!llvm.module.flags = !{!0, !1, !2, !3}
!llvm.ident = !{!4}

!0 = !{i32 1, !"wchar_size", i32 4}
!1 = !{i32 8, !"PIC Level", i32 2}
!2 = !{i32 7, !"PIE Level", i32 2}
!3 = !{i32 7, !"uwtable", i32 2}
!4 = !{!"Debian clang version 19.1.7 (3~deb12u1)"}
!5 = !{!6, !6, i64 0}
!6 = !{!"short", !7, i64 0}
!7 = !{!"omnipotent char", !8, i64 0}
!8 = !{!"Simple C++ TBAA"}
!9 = distinct !{!9, !10, !11, !12}
!10 = !{!"llvm.loop.mustprogress"}
!11 = !{!"llvm.loop.isvectorized", i32 1}
!12 = !{!"llvm.loop.unroll.runtime.disable"}
!13 = distinct !{!13, !10, !12, !11}
!14 = !{!15, !17, i64 8}
!15 = !{!"_ZTS5Point", !16, i64 0, !16, i64 0, !17, i64 8, !7, i64 16}
!16 = !{!"int", !7, i64 0}
!17 = !{!"double", !7, i64 0}
!18 = !{i64 0, i64 4, !19, i64 8, i64 8, !20, i64 16, i64 9, !19}
!19 = !{!7, !7, i64 0}
!20 = !{!17, !17, i64 0}
!21 = !{!22, !22, i64 0}
!22 = !{!"any pointer", !7, i64 0}
!23 = !{!16, !16, i64 0}

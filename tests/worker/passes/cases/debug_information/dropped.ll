; RULES OUT: direct
; LACKS: !dbg|!DI|#dbg
define i64 @check() !dbg !3 {
    #dbg_value(i64 1, !5, !DIExpression(), !4)
  ret i64 1, !dbg !4
}
!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!0}
!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !2, emissionKind: FullDebug)
!2 = !DIFile(filename: "a.c", directory: "")
!3 = distinct !DISubprogram(name: "check", file: !2, type: !DISubroutineType(types: !{}), unit: !1, spFlags: DISPFlagDefinition)
!4 = !DILocation(line: 1, scope: !3)
!5 = !DILocalVariable(name: "x", scope: !3, type: !DIBasicType(name: "long", size: 64))

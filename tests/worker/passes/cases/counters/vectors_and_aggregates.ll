; UNIT: {"tiered": True}
; RULES OUT: direct
; The values and a label have the names of types.
%pair = type { i1, [2 x double] }
%loop = type <{ i8, i70 }>
define internal %pair @run(<4 x i32> %v, %loop %pair, i8 signext %n) {
  %mask = icmp sgt <4 x i32> %v, splat (i32 2)
  %wide = extractvalue %loop %pair, 1
  br label %loop
loop:
  %i = phi i8 [0, %0], [%next, %loop]
  %lanes = phi <4 x i32> [%v, %0], [%chosen, %loop]
  %both = phi %pair [zeroinitializer, %0], [%new, %loop]
  %doubled = add <4 x i32> %lanes, %v
  %chosen = select <4 x i1> %mask, <4 x i32> %doubled, <4 x i32> %lanes
  %sum = call i32 @llvm.vector.reduce.add.v4i32(<4 x i32> %chosen)
  %high = lshr i70 %wide, 66
  %small = trunc i70 %high to i32
  %step = mul i32 %sum, %small
  %real = sitofp i32 %step to double
  %old = extractvalue %pair %both, 1, 1
  %total = fadd double %old, %real
  %new = insertvalue %pair %both, double %total, 1, 1
  %next = add i8 %i, 1
  %more = icmp slt i8 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret %pair %new
}
define double @check() {
  %r = call %pair @run(<4 x i32> <i32 1, i32 2, i32 3, i32 4>, %loop <{ i8 0, i70 221360928884514619392 }>, i8 signext 9)
  %total = extractvalue %pair %r, 1, 1
  ret double %total
}

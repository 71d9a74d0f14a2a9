; Walk the stack from a signal's context to the guarded call, and decide whether it can be left.
;
; It can if every frame between is generated code, or one of _runtime/guards/stateless.py's routines.
; Any other frame is foreign. A rule's `kind` says which, or that it is the call's own frame.

@jitactors.python.code_ranges = external global ptr
@jitactors.python.stateless_ranges = external global ptr

@register.offsets = private constant [$register_count x i16] [$register_offsets]

; Generated frames go into the thread's report. If there are foreign ones and it `diverts`, the
; outermost of those will return to @landing. If it `has.jumped`, there is no code at %pc.
define internal i1 @can.leave(ptr %frame, ptr %context, ptr %pc, i1 %has.jumped, i1 %diverts) nounwind {
entry:
  %walk = alloca [$walk_size x i8], align 8
  %thread = load ptr, ptr %frame->thread
  %is.busy = load volatile i1, ptr %thread->is_walking
  br i1 %is.busy, label %no, label %begin
begin:
  store volatile i64 1, ptr %thread->is_walking
  %serial = load i64, ptr %thread->walks
  %next = add i64 %serial, 1
  store i64 %next, ptr %thread->walks
  %sp = load ptr, ptr %context->sp
  %fp = load ptr, ptr %context->fp
  store ptr %pc, ptr %walk->pc
  store ptr %sp, ptr %walk->sp
  store ptr %fp, ptr %walk->fp
  store ptr %context, ptr %walk->context
  store ptr null, ptr %walk->trailer
  store ptr null, ptr %walk->foreign_slot
  %can = call i1 @follow(ptr %walk, ptr %frame, i1 %has.jumped, i1 %diverts)
  store volatile i64 0, ptr %thread->is_walking
  ret i1 %can
no:
  ret i1 false
}

define internal i1 @follow(ptr %walk, ptr %frame, i1 %has.jumped, i1 %diverts) nounwind {
entry:
  %at.entry = alloca [$rule_size x i8], align 8
  %thread = load ptr, ptr %frame->thread
  %report = load ptr, ptr %thread->report
  br i1 %has.jumped, label %return, label %look
return:
  call void @start.rule(ptr %at.entry)
  %returned = call ptr @step(ptr %walk, ptr %at.entry, ptr %frame)
  %is.astray = icmp eq ptr %returned, null
  br i1 %is.astray, label %no, label %look
look:
  %is.leavable = phi i1 [false, %entry], [true, %return], [true, %passed], [false, %note]
  %pc = load ptr, ptr %walk->pc
  %rule = call ptr @cached.rule(ptr %walk, ptr %frame, ptr %pc)
  %kind = load i64, ptr %rule->kind
  switch i64 %kind, label %foreign [
    i64 $kind_generated, label %generated  i64 $kind_stateless, label %pass  i64 $kind_call, label %arrive]
generated:
  call void @add.frame(ptr %report, ptr %pc)
  br label %pass
pass:
  %own.slot = call ptr @step(ptr %walk, ptr %rule, ptr %frame)
  %is.damaged = icmp eq ptr %own.slot, null
  br i1 %is.damaged, label %no, label %passed
passed:
  br label %look
foreign:
  br i1 %diverts, label %cross, label %no
cross:
  %slot = call ptr @step(ptr %walk, ptr %rule, ptr %frame)
  %is.lost = icmp eq ptr %slot, null
  br i1 %is.lost, label %no, label %note
note:
  %top = load ptr, ptr %walk->sp
  %is.signed = load i64, ptr %rule->is_signed
  store ptr %slot, ptr %walk->foreign_slot
  store ptr %top, ptr %walk->foreign_top
  store i64 %is.signed, ptr %walk->is_signed
  br label %look
arrive:
  %outermost = load ptr, ptr %walk->foreign_slot
  %is.clear = icmp eq ptr %outermost, null
  br i1 %is.leavable, label %decide, label %no
decide:
  br i1 %is.clear, label %yes, label %divert
divert:
  call void @divert(ptr %walk, ptr %frame)
  br label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Go to the caller's frame. Return where the return address was, or null if that cannot be known.
; Only the innermost frame has its context, with every register.
define internal ptr @step(ptr %walk, ptr %rule, ptr %frame) nounwind {
entry:
  %context = load ptr, ptr %walk->context
  %is.innermost = icmp ne ptr %context, null
  store ptr null, ptr %walk->context
  %sp = load ptr, ptr %walk->sp
  %register = load i64, ptr %rule->register
  %is.sp = icmp eq i64 %register, $stack_pointer
  %is.fp = icmp eq i64 %register, $frame_pointer
  %is.tracked = or i1 %is.sp, %is.fp
  %tracked = select i1 %is.sp, ptr %walk->sp, ptr %walk->fp
  br i1 %is.tracked, label %measure, label %other
other:
  %exists = icmp ult i64 %register, $register_count
  %is.known = and i1 %exists, %is.innermost
  br i1 %is.known, label %fetch, label %lost
fetch:
  %place.at = getelementptr i16, ptr @register.offsets, i64 %register
  %place = load i16, ptr %place.at
  %in.context = getelementptr i8, ptr %context, i16 %place
  br label %measure
measure:
  %base.at = phi ptr [%tracked, %entry], [%in.context, %fetch]
  %base = load ptr, ptr %base.at
  %offset = load i64, ptr %rule->offset
  %top = getelementptr i8, ptr %base, i64 %offset
  %return.at = load i64, ptr %rule->return_at
  %fp.at = load i64, ptr %rule->fp_at
  %is.in.link = icmp eq i64 %return.at, 0
  %is.leaf = and i1 %is.in.link, %is.innermost
  %rises = icmp ugt ptr %top, %sp
  %stays = icmp eq ptr %top, %sp
  %has.no.frame = and i1 %stays, %is.innermost
  %is.above = or i1 %rises, %has.no.frame
  %is.below = icmp ule ptr %top, %frame
  %is.saved = icmp slt i64 %return.at, 0
  %has.return = or i1 %is.saved, %is.leaf
  %has.fp = icmp sle i64 %fp.at, 0
  %is.within = and i1 %is.above, %is.below
  %has.both = and i1 %has.return, %has.fp
  %is.sound = and i1 %is.within, %has.both
  br i1 %is.sound, label %read, label %lost
read:
  %on.stack = getelementptr i8, ptr %top, i64 %return.at
  %slot = select i1 %is.leaf, ptr %context->link, ptr %on.stack
  %signed = load i64, ptr %slot
  %return = and i64 %signed, $address_mask
  %in.call = sub i64 %return, 1
  %saved.fp = getelementptr i8, ptr %top, i64 %fp.at
  %keeps.fp = icmp eq i64 %fp.at, 0
  %fp.slot = select i1 %keeps.fp, ptr %walk->fp, ptr %saved.fp
  %fp = load ptr, ptr %fp.slot
  store i64 %in.call, ptr %walk->pc
  store ptr %top, ptr %walk->sp
  store ptr %fp, ptr %walk->fp
  ret ptr %slot
lost:
  ret ptr null
}

; A deep stack has few addresses, so each thread has a hash table. Code may be freed between walks,
; so an entry counts only if this walk made it.
define internal ptr @cached.rule(ptr %walk, ptr %frame, ptr %pc) nounwind {
entry:
  %thread = load ptr, ptr %frame->thread
  %serial = load i64, ptr %thread->walks
  %rules = load ptr, ptr %thread->rules
  %address = ptrtoint ptr %pc to i64
  %product = mul i64 %address, u0x9E3779B97F4A7C15
  %hash = lshr i64 %product, 40
  %last = add i64 %hash, 16
  br label %look
look:
  %n = phi i64 [%hash, %entry], [%next, %other]
  %position = urem i64 %n, $cached_rules
  %rule = getelementptr [$rule_size x i8], ptr %rules, i64 %position
  %made = load i64, ptr %rule->walk
  %is.current = icmp eq i64 %made, %serial
  br i1 %is.current, label %compare, label %make
compare:
  %key = load ptr, ptr %rule->pc
  %is.same = icmp eq ptr %key, %pc
  br i1 %is.same, label %done, label %other
other:
  %next = add i64 %n, 1
  %is.crowded = icmp eq i64 %n, %last
  br i1 %is.crowded, label %make, label %look
make:
  store i64 %serial, ptr %rule->walk
  store ptr %pc, ptr %rule->pc
  %kind = call i64 @find.rule(ptr %rule, ptr %pc, ptr %frame, ptr %walk->trailer)
  store i64 %kind, ptr %rule->kind
  br label %done
done:
  ret ptr %rule
}

; Return the kind. In an arena, code with no record is as at its entry. A walk ends at @landing,
; since the frame that returns there has been diverted already.
define internal i64 @find.rule(ptr %rule, ptr %pc, ptr %frame, ptr %last.trailer) nounwind {
entry:
  call void @start.rule(ptr %rule)
  %listed = call ptr @range.with(ptr @jitactors.python.stateless_ranges, ptr %pc)
  %is.listed = icmp ne ptr %listed, null
  %outside.kind = select i1 %is.listed, i64 $kind_stateless, i64 $kind_foreign
  %range = call ptr @range.with(ptr @jitactors.python.code_ranges, ptr %pc)
  %is.outside = icmp eq ptr %range, null
  br i1 %is.outside, label %library, label %arena
library:
  %theirs = call ptr @library.fde(ptr %pc)
  %is.unknown = icmp eq ptr %theirs, null
  br i1 %is.unknown, label %lost, label %read
arena:
  %is.glue = load i1, ptr %range->is_glue
  %own.kind = select i1 %is.glue, i64 %outside.kind, i64 $kind_generated
  %ours = call ptr @arena.fde(ptr %pc, ptr %range, ptr %last.trailer)
  %is.plain = icmp eq ptr %ours, null
  br i1 %is.plain, label %plain, label %compare
plain:
  ret i64 %own.kind
compare:
  %exit = load ptr, ptr %frame->exit_pc
  %has.exit = call i1 @covers(ptr %ours, ptr %exit)
  %is.call = and i1 %has.exit, %is.glue
  br i1 %is.call, label %call, label %read
call:
  ret i64 $kind_call
read:
  %fde = phi ptr [%theirs, %library], [%ours, %compare]
  %kind = phi i64 [%outside.kind, %library], [%own.kind, %compare]
  %is.read = call i1 @read.rule(ptr %rule, ptr %fde, ptr %pc)
  br i1 %is.read, label %done, label %lost
done:
  ret i64 %kind
lost:
  store i64 -1, ptr %rule->register
  ret i64 $kind_foreign
}

define internal ptr @range.with(ptr %list, ptr %pc) nounwind {
entry:
  %address = ptrtoint ptr %pc to i64
  %first = load volatile ptr, ptr %list
  br label %look
look:
  %range = phi ptr [%first, %entry], [%next, %compare]
  %end = icmp eq ptr %range, null
  br i1 %end, label %done, label %compare
compare:
  %next = load ptr, ptr %range->next
  %start = load i64, ptr %range->start
  %length = load i64, ptr %range->length
  %offset = sub i64 %address, %start
  %within = icmp ult i64 %offset, %length
  br i1 %within, label %done, label %look
done:
  ret ptr %range
}

; The first half of the list has the innermost frames, and the second is a ring of the latest.
define internal void @add.frame(ptr %report, ptr %pc) nounwind {
entry:
  %is.wanted = load i1, ptr %report->is_wanted
  br i1 %is.wanted, label %add, label %done
add:
  %count = load i64, ptr %report->count
  %in.ring = urem i64 %count, $frames_at_each_end
  %late = add i64 %in.ring, $frames_at_each_end
  %position = call i64 @llvm.umin(i64 %count, i64 %late)
  %at = getelementptr ptr, ptr %report->frames, i64 %position
  store ptr %pc, ptr %at
  %more = add i64 %count, 1
  store i64 %more, ptr %report->count
  br label %done
done:
  ret void
}

; Change the outermost foreign frame's return address. On AArch64 that may be signed, and then it
; changes only if signing the old address in our way gives the same.
define internal void @divert(ptr %walk, ptr %frame) nounwind {
entry:
  %slot = load ptr, ptr %walk->foreign_slot
  %old = load i64, ptr %slot
  %return = and i64 %old, $address_mask
  %expected = call i64 @as.stored(ptr %walk, i64 %return)
  %is.understood = icmp eq i64 %expected, %old
  br i1 %is.understood, label %change, label %done
change:
  %landing = ptrtoint ptr getelementptr (i8, ptr @landing, i64 4) to i64
  %new = call i64 @as.stored(ptr %walk, i64 %landing)
  store i64 %return, ptr %frame->diverted
  store i64 %new, ptr %slot
  br label %done
done:
  ret void
}

define internal i64 @as.stored(ptr %walk, i64 %address) nounwind {
  %top = load i64, ptr %walk->foreign_top
  %is.signed = load i1, ptr %walk->is_signed
  %signed = call i64 asm $sign_return(i64 %address, i64 %top)
  %stored = select i1 %is.signed, i64 %signed, i64 %address
  ret i64 %stored
}

; A diverted frame returns to the second word, which faults. An unwinder looks just before that.
define internal void @landing() naked nounwind {
  call void asm sideeffect ".cfi_personality 0x1b, personality\0A .cfi_undefined $return_address\0A .long $checkpoint_fault, $checkpoint_fault", ""()
  unreachable
}

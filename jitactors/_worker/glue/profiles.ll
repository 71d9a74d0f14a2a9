; What the first tier calls. _protocol/profiles.py describes the words.
; A guard may leave any routine named jitactors.runtime.profile.* at any instruction.

define void @jitactors.runtime.profile.enter(ptr %profile, i64 %first, i64 %step) nounwind {
  %record = getelementptr i64, ptr %profile, i64 %first
  %old = load i64, ptr %record->entries
  %new = add i64 %old, 1
  store i64 %new, ptr %record->entries
  tail call void @jitactors.runtime.profile.warm(ptr %profile, ptr %record, i64 %step)
  ret void
}

; The result is whether the loop has a continuation. A frame that cannot move has no %age.
define i1 @jitactors.runtime.profile.turn(ptr %profile, i64 %first, i64 %step, i64 %site, ptr %age) nounwind {
entry:
  %record = getelementptr i64, ptr %profile, i64 %first
  %loop = getelementptr i64, ptr %profile, i64 %site
  %code = load atomic ptr, ptr %loop->continuation acquire, align 8
  %stays = icmp eq ptr %code, null
  br i1 %stays, label %count, label %move
move: ; the turns stay past the period, so the next frame comes here at once
  ret i1 true
count:
  store i64 0, ptr %loop->turns
  %cannot.move = icmp eq ptr %age, null
  br i1 %cannot.move, label %done, label %grow
grow:
  %old = load i64, ptr %age
  %new = add i64 %old, %step
  store i64 %new, ptr %age
  %oldest = load atomic i64, ptr %record->age monotonic, align 8
  %is.oldest = icmp uge i64 %new, %oldest
  br i1 %is.oldest, label %report, label %done
report:
  store atomic i64 %site, ptr %record->loop monotonic, align 8
  store atomic i64 %new, ptr %record->age release, align 8
  br label %done
done:
  call void @jitactors.runtime.profile.warm(ptr %profile, ptr %record, i64 %step)
  ret i1 false
}

define internal void @jitactors.runtime.profile.warm(ptr %profile, ptr %record, i64 %step) nounwind {
entry:
  %old = load atomic i64, ptr %record->heat monotonic, align 8
  %new = add i64 %old, %step
  store atomic i64 %new, ptr %record->heat monotonic, align 8
  %threshold = load atomic i64, ptr %record->threshold monotonic, align 8
  %is.cold = icmp slt i64 %new, %threshold
  br i1 %is.cold, label %done, label %mark, !prof !0
mark:
  tail call void @store.and.ring(ptr %profile, ptr %record->threshold, i64 $marked)
  ret void
done:
  ret void
}

; If a guard left this halfway, the owner would never hear of the program again.
define internal void @store.and.ring(ptr %profile, ptr %word, i64 %news) nounwind {
entry:
  store atomic i64 %news, ptr %word monotonic, align 8
  %has.rung = atomicrmw xchg ptr %profile, i64 1 seq_cst
  %is.first = icmp eq i64 %has.rung, 0
  br i1 %is.first, label %ring, label %done
ring:
  call void @jitactors.ring(ptr %profile)
  br label %done
done:
  ret void
}

; Misra and Gries's summary: a target that has no pair takes one from each count, and then takes a
; pair whose count is zero. So the counts never overstate, and a new favourite displaces an old one.
define void @jitactors.runtime.profile.call(ptr %site, ptr %target) nounwind {
entry:
  %calls = load i64, ptr %site
  %more = add i64 %calls, 1
  store i64 %more, ptr %site
  %pairs = getelementptr i64, ptr %site, i64 1
  br label %look
look:
  %n = phi i64 [0, %entry], [%next, %other]
  %address.at = getelementptr [2 x i64], ptr %pairs, i64 %n
  %address = load ptr, ptr %address.at
  %is.known = icmp eq ptr %address, %target
  br i1 %is.known, label %known, label %other
known:
  %count.at = getelementptr i64, ptr %address.at, i64 1
  %count = load i64, ptr %count.at
  %raised = add i64 %count, 1
  store i64 %raised, ptr %count.at
  ret void
other:
  %next = add i64 %n, 1
  %has.more = icmp ult i64 %next, $targets
  br i1 %has.more, label %look, label %weigh
weigh:
  %m = phi i64 [0, %other], [%following, %lower]
  %pair = getelementptr [2 x i64], ptr %pairs, i64 %m
  %weight.at = getelementptr i64, ptr %pair, i64 1
  %weight = load i64, ptr %weight.at
  %is.free = icmp sle i64 %weight, 0
  br i1 %is.free, label %take, label %lower
take:
  store ptr %target, ptr %pair
  store i64 1, ptr %weight.at
  ret void
lower:
  %lowered = sub i64 %weight, 1
  store i64 %lowered, ptr %weight.at
  %following = add i64 %m, 1
  %goes.on = icmp ult i64 %following, $targets
  br i1 %goes.on, label %weigh, label %done
done:
  ret void
}

; The same, for optimised code, which stops calling this once any site has been watched enough.
define void @jitactors.runtime.profile.watch(ptr %site, ptr %target, ptr %profile) nounwind {
entry:
  %calls = load i64, ptr %site
  %is.enough = icmp uge i64 %calls, $calls_to_watch
  br i1 %is.enough, label %ring, label %count
ring:
  tail call void @store.and.ring(ptr %profile, ptr %profile->has_new_targets, i64 1)
  ret void
count:
  tail call void @jitactors.runtime.profile.call(ptr %site, ptr %target)
  ret void
}

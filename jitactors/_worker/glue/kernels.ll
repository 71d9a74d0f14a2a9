; What a kernel's code calls. _protocol/kernels.py describes a %call's record, and a %block.
;
; Each block is on a list, which is that of the thunk's frame if there is one. So whatever ends the
; call, the blocks that are left can be freed.

@jitactors.python.raise_failure = external global i8

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare i32 @madvise(ptr, i64, i32)

; Null if there is no room.
define ptr @jitactors.runtime.kernel.allocate(ptr %call, i64 %size, i1 %is.zeroed) nounwind {
entry:
  %room = load i64, ptr %call->room
  %fits = icmp ule i64 %size, %room
  %whole = add i64 %size, $block_overhead
  br i1 %fits, label %choose, label %refuse
choose:
  br i1 %is.zeroed, label %zeroed, label %plain
zeroed:
  %zeros = call ptr @calloc(i64 %whole, i64 1)
  br label %check
plain:
  %unset = call ptr @malloc(i64 %whole)
  br label %check
check:
  %block = phi ptr [%zeros, %zeroed], [%unset, %plain]
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %refuse, label %weigh
weigh: ; as NumPy does, since faults on small pages cost more than filling them
  %is.large = icmp uge i64 %size, 4194304
  %advises = and i1 %is.large, $has_huge_pages
  br i1 %advises, label %advise, label %list
advise:
  %page = call ptr @llvm.ptrmask(ptr %block, i64 -$page_size)
  call i32 @madvise(ptr %page, i64 %size, i32 14) ; MADV_HUGEPAGE
  br label %list
list:
  %left = sub i64 %room, %size
  store i64 %left, ptr %call->room
  %frame = call ptr @jitactors.current()
  %absent = icmp eq ptr %frame, null
  %head = select i1 %absent, ptr %call->blocks, ptr %frame->blocks
  %next = load ptr, ptr %head
  store i64 1, ptr %block->references
  store i64 %size, ptr %block->size
  store ptr %next, ptr %block->next
  store ptr %head, ptr %block->link
  store ptr %block, ptr %head
  %is.alone = icmp eq ptr %next, null
  br i1 %is.alone, label %done, label %precede
precede:
  store ptr %block->next, ptr %next->link
  br label %done
done:
  ret ptr %block
refuse:
  ret ptr null
}

define void @jitactors.runtime.kernel.free(ptr %call, ptr %block) nounwind {
  %size = load i64, ptr %block->size
  %room = load i64, ptr %call->room
  %more = add i64 %room, %size
  store i64 %more, ptr %call->room
  call void @jitactors.unlink(ptr %block)
  call void @free(ptr %block)
  ret void
}

; Raise the failure in the enclosing call. With none, it is unraisable, and this returns.
define void @jitactors.runtime.kernel.raise(ptr %call) nounwind {
entry:
  call void @jitactors.free_blocks(ptr %call->blocks)
  %is.running = call i32 @Py_IsInitialized()
  %has.ended = icmp eq i32 %is.running, 0
  br i1 %has.ended, label %done, label %ask
ask:
  %frame = call ptr @jitactors.suspend()
  %gil = call i32 @jitactors.acquire_gil(ptr %frame)
  %address = ptrtoint ptr %call to i64
  call ptr @jitactors.call(ptr @jitactors.python.raise_failure, ptr @_Py_NoneStruct, i64 %address, i64 0)
  %encloses = call i1 @jitactors.encloses(ptr %frame)
  br i1 %encloses, label %keep, label %report
keep:
  call void @jitactors.keep(ptr %frame)
  br label %leave
report:
  call void @PyErr_WriteUnraisable(ptr null)
  br label %leave
leave:
  call void @jitactors.release_gil(i32 %gil)
  call void @jitactors.resume(ptr %frame)
  br i1 %encloses, label %exit, label %done
exit:
  call void @jitactors.abandon(ptr %frame)
  unreachable
done:
  ret void
}

; The lowest address that recursion may reach. On a stack of unknown extent it gets a modest share.
define i64 @jitactors.runtime.kernel.floor() nounwind {
entry:
  %marker = alloca i8
  %here = ptrtoint ptr %marker to i64
  %modest = sub i64 %here, $assumed_stack
  %key = load i64, ptr @jitactors.python.thread_key
  %thread = call ptr @pthread_getspecific(i64 %key)
  %absent = icmp eq ptr %thread, null
  br i1 %absent, label %unknown, label %look
look:
  %floor = load i64, ptr %thread->recursion_floor
  %start = load i64, ptr %thread->stack
  %size = load i64, ptr %thread->stack_size
  %offset = sub i64 %here, %start
  %is.on.it = icmp ult i64 %offset, %size
  %result = select i1 %is.on.it, i64 %floor, i64 %modest
  ret i64 %result
unknown:
  ret i64 %modest
}

; Thread-local variables, and destructors that run when a thread ends. None of it uses Python.
;
; A variable gets an index when any thread first asks for it. Each thread has a table of its copies
; by index, which it reads without the lock. So one key serves any number of programs.

; index (0 until it has one), size, alignment, initial value or null, the program that defines it.
; For a library's variable the size is 0, and the next two are the library's handle and the name.
%descriptor = type { i64, i64, i64, ptr, ptr }
; table, its length, the next thread, the link that points here, destructors, rounds of key exit
%record = type { ptr, i64, ptr, ptr, ptr, i64 }
; the copy, and the same again unless a library owns it
%copy = type { ptr, ptr }
; next, function (null once it has run), argument, its program's count
%destructor = type { ptr, ptr, ptr, ptr }

@key = internal global i64 0
@mutex = internal global [8 x i64] zeroinitializer
@threads = internal global ptr null
@last.index = internal global i64 0
@free.indexes = internal global ptr null ; a list of { next, index }
@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [
  { i32, ptr, ptr } { i32 65535, ptr @start, ptr null }]

declare void @abort()
declare ptr @calloc(i64, i64)
declare ptr @dlsym(ptr, ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)

; Return 0, or the number of an error.
define internal i32 @start() nounwind {
  %failure = call i32 @start.threads(ptr @key, ptr @end.thread, ptr @mutex, ptr @lock, ptr @unlock)
  ret i32 %failure
}

$start_threads

define internal void @lock() nounwind {
  call i32 @pthread_mutex_lock(ptr @mutex)
  ret void
}

define internal void @unlock() nounwind {
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret void
}

; Like the C library, this ends the process if there is no memory for a thread-local.
define internal ptr @zeros(i64 %size) nounwind {
entry:
  %memory = call ptr @calloc(i64 %size, i64 1)
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %stop, label %done
stop:
  call void @abort()
  unreachable
done:
  ret ptr %memory
}

; The calling thread's record.
define internal ptr @this.thread() nounwind {
entry:
  %key = load i64, ptr @key
  %known = call ptr @pthread_getspecific(i64 %key)
  %new = icmp eq ptr %known, null
  br i1 %new, label %make, label %done
make:
  %thread = call ptr @zeros(i64 48)
  call i32 @pthread_setspecific(i64 %key, ptr %thread)
  call void @lock()
  %first = load ptr, ptr @threads
  %next.at = getelementptr %record, ptr %thread, i64 0, i32 2
  call void @attach(ptr %next.at, ptr %first)
  call void @attach(ptr @threads, ptr %thread)
  call void @unlock()
  ret ptr %thread
done:
  ret ptr %known
}

; Make a link of the list point to a thread, or to null.
define internal void @attach(ptr %link, ptr %thread) nounwind {
entry:
  store ptr %thread, ptr %link
  %last = icmp eq ptr %thread, null
  br i1 %last, label %done, label %back
back:
  %link.at = getelementptr %record, ptr %thread, i64 0, i32 3
  store ptr %link, ptr %link.at
  br label %done
done:
  ret void
}

; The calling thread's copy of a variable. Null for an undefined weak one.
define ptr @jitactors.runtime.address(ptr %variable) nounwind {
entry:
  %absent = icmp eq ptr %variable, null
  br i1 %absent, label %done, label %find, !prof !1
find:
  %key = load i64, ptr @key
  %thread = call ptr @pthread_getspecific(i64 %key)
  %new = icmp eq ptr %thread, null
  br i1 %new, label %first, label %measure, !prof !1
measure:
  %index = load atomic i64, ptr %variable monotonic, align 8
  %length.at = getelementptr %record, ptr %thread, i64 0, i32 1
  %length = load i64, ptr %length.at
  %beyond = icmp uge i64 %index, %length
  br i1 %beyond, label %first, label %look, !prof !1
look:
  %table = load ptr, ptr %thread
  %copy.at = getelementptr %copy, ptr %table, i64 %index
  %copy = load ptr, ptr %copy.at
  %missing = icmp eq ptr %copy, null
  br i1 %missing, label %first, label %done, !prof !1
first:
  %made = call ptr @first.use(ptr %variable)
  br label %done
done:
  %address = phi ptr [null, %entry], [%copy, %look], [%made, %first]
  ret ptr %address
}
!1 = !{!"branch_weights", i32 1, i32 2000}

define internal ptr @first.use(ptr %variable) nounwind {
entry:
  %thread = call ptr @this.thread()
  %fields = load %descriptor, ptr %variable
  %size = extractvalue %descriptor %fields, 1
  %alignment = extractvalue %descriptor %fields, 2
  %initial = extractvalue %descriptor %fields, 3
  %foreign = icmp eq i64 %size, 0
  br i1 %foreign, label %ask, label %make
ask:
  %library = inttoptr i64 %alignment to ptr
  %theirs = call ptr @dlsym(ptr %library, ptr %initial)
  br label %record
make:
  %ours = call ptr @new.copy(i64 %size, i64 %alignment, ptr %initial)
  br label %record
record:
  %address = phi ptr [%theirs, %ask], [%ours, %make]
  %owned = phi ptr [null, %ask], [%ours, %make]
  call void @lock()
  %index = call i64 @index.of(ptr %variable)
  %table = call ptr @table.with(ptr %thread, i64 %index)
  %address.at = getelementptr %copy, ptr %table, i64 %index, i32 0
  %owned.at = getelementptr %copy, ptr %table, i64 %index, i32 1
  store ptr %address, ptr %address.at
  store ptr %owned, ptr %owned.at
  call void @unlock()
  ret ptr %address
}

; The two words before a copy are its count of holders, and the start of its block.
define internal ptr @new.copy(i64 %size, i64 %alignment, ptr %initial) nounwind {
entry:
  %mask = sub i64 %alignment, 1
  %slack = add i64 %mask, 16
  %total = add i64 %size, %slack
  %block = call ptr @zeros(i64 %total)
  %highest = getelementptr i8, ptr %block, i64 %slack
  %high.bits = xor i64 %mask, -1
  %copy = call ptr @llvm.ptrmask(ptr %highest, i64 %high.bits)
  %holders.at = getelementptr i64, ptr %copy, i64 -2
  %block.at = getelementptr ptr, ptr %copy, i64 -1
  store i64 1, ptr %holders.at
  store ptr %block, ptr %block.at
  %blank = icmp eq ptr %initial, null
  br i1 %blank, label %done, label %fill
fill:
  call void @llvm.memcpy(ptr %copy, ptr %initial, i64 %size, i1 false)
  br label %done
done:
  ret ptr %copy
}

define void @jitactors.runtime.retain(ptr %copy) nounwind {
  %holders.at = getelementptr i64, ptr %copy, i64 -2
  atomicrmw add ptr %holders.at, i64 1 monotonic
  ret void
}

define void @jitactors.runtime.release(ptr %copy) nounwind {
entry:
  %none = icmp eq ptr %copy, null
  br i1 %none, label %done, label %count
count:
  %holders.at = getelementptr i64, ptr %copy, i64 -2
  %holders = atomicrmw sub ptr %holders.at, i64 1 acq_rel
  %last = icmp eq i64 %holders, 1
  br i1 %last, label %free, label %done
free:
  %block.at = getelementptr ptr, ptr %copy, i64 -1
  %block = load ptr, ptr %block.at
  call void @free(ptr %block)
  br label %done
done:
  ret void
}

; Under the lock.
define internal i64 @index.of(ptr %variable) nounwind {
entry:
  %known = load i64, ptr %variable
  %has.one = icmp ne i64 %known, 0
  br i1 %has.one, label %done, label %choose
choose:
  %node = load ptr, ptr @free.indexes
  %none = icmp eq ptr %node, null
  br i1 %none, label %fresh, label %reuse
fresh:
  %last = load i64, ptr @last.index
  %following = add i64 %last, 1
  store i64 %following, ptr @last.index
  br label %done
reuse:
  %fields = load { ptr, i64 }, ptr %node
  %next = extractvalue { ptr, i64 } %fields, 0
  %freed = extractvalue { ptr, i64 } %fields, 1
  store ptr %next, ptr @free.indexes
  call void @free(ptr %node)
  br label %done
done:
  %index = phi i64 [%known, %entry], [%following, %fresh], [%freed, %reuse]
  store atomic i64 %index, ptr %variable monotonic, align 8
  ret i64 %index
}

; Under the lock: the thread's table, grown to have this index.
define internal ptr @table.with(ptr %thread, i64 %index) nounwind {
entry:
  %table = load ptr, ptr %thread
  %length.at = getelementptr %record, ptr %thread, i64 0, i32 1
  %length = load i64, ptr %length.at
  %fits = icmp ult i64 %index, %length
  br i1 %fits, label %done, label %grow
grow:
  %longer = shl i64 %index, 1
  %old.size = shl i64 %length, 4
  %new.size = shl i64 %longer, 4
  %new = call ptr @zeros(i64 %new.size)
  call void @llvm.memcpy(ptr %new, ptr %table, i64 %old.size, i1 false)
  store ptr %new, ptr %thread
  store i64 %longer, ptr %length.at
  call void @free(ptr %table)
  ret ptr %new
done:
  ret ptr %table
}

; Under the lock.
define internal void @clear(ptr %thread, i64 %index) nounwind {
entry:
  %length.at = getelementptr %record, ptr %thread, i64 0, i32 1
  %length = load i64, ptr %length.at
  %within = icmp ult i64 %index, %length
  br i1 %within, label %free, label %done
free:
  %table = load ptr, ptr %thread
  %copy.at = getelementptr %copy, ptr %table, i64 %index
  %owned.at = getelementptr %copy, ptr %table, i64 %index, i32 1
  %owned = load ptr, ptr %owned.at
  store %copy zeroinitializer, ptr %copy.at
  call void @jitactors.runtime.release(ptr %owned)
  br label %done
done:
  ret void
}

; A program is ending: free every thread's copy, unless the variable turned out to be another's.
define void @jitactors.runtime.unregister(ptr %variable, ptr %program) nounwind {
entry:
  %index = load atomic i64, ptr %variable monotonic, align 8
  %owner.at = getelementptr %descriptor, ptr %variable, i64 0, i32 4
  %owner = load ptr, ptr %owner.at
  %own = icmp eq ptr %owner, %program
  %used = icmp ne i64 %index, 0
  %wanted = and i1 %own, %used
  br i1 %wanted, label %begin, label %done
begin:
  %node = call ptr @zeros(i64 16)
  call void @lock()
  br label %look
look:
  %link = phi ptr [@threads, %begin], [%next.at, %clear]
  %thread = load ptr, ptr %link
  %end = icmp eq ptr %thread, null
  br i1 %end, label %recycle, label %clear
clear:
  call void @clear(ptr %thread, i64 %index)
  %next.at = getelementptr %record, ptr %thread, i64 0, i32 2
  br label %look
recycle:
  %others = load ptr, ptr @free.indexes
  %index.at = getelementptr i64, ptr %node, i64 1
  store ptr %others, ptr %node
  store i64 %index, ptr %index.at
  store ptr %node, ptr @free.indexes
  store i64 0, ptr %variable
  call void @unlock()
  br label %done
done:
  ret void
}

; A program's count goes up by 2 for each pending destructor. Its lowest bit says that Python waits.
define i32 @jitactors.runtime.at_thread_exit(ptr %function, ptr %argument, ptr %count) nounwind {
  %thread = call ptr @this.thread()
  %list.at = getelementptr %record, ptr %thread, i64 0, i32 4
  %list = load ptr, ptr %list.at
  %node = call ptr @zeros(i64 32)
  %a = insertvalue %destructor poison, ptr %list, 0
  %b = insertvalue %destructor %a, ptr %function, 1
  %c = insertvalue %destructor %b, ptr %argument, 2
  %d = insertvalue %destructor %c, ptr %count, 3
  store %destructor %d, ptr %node
  store ptr %node, ptr %list.at
  atomicrmw add ptr %count, i64 2 seq_cst
  ret i32 0
}

; Return how many are pending, and have the last of them ring.
define i64 @jitactors.runtime.watch(ptr %count) nounwind {
  %old = atomicrmw or ptr %count, i64 1 seq_cst
  %pending = lshr i64 %old, 1
  ret i64 %pending
}

define void @jitactors.runtime.ring(ptr %word) nounwind {
  call void @jitactors.ring(ptr %word)
  ret void
}

define i32 @jitactors.runtime.create_key(ptr %key, ptr %function, ptr %has.destructors) nounwind {
entry:
  %plain = icmp eq ptr %function, null
  br i1 %plain, label %create, label %note
note:
  store i1 true, ptr %has.destructors
  br label %create
create:
  %result = call i32 @pthread_key_create(ptr %key, ptr %function)
  ret i32 %result
}

; The C library calls a key's destructor itself. An empty entry keeps the program until then.
define i32 @jitactors.runtime.set_key(i64 %key, ptr %value, ptr %has.destructors, ptr %count) nounwind {
entry:
  %flag = load i1, ptr %has.destructors
  %set = icmp ne ptr %value, null
  %matters = and i1 %flag, %set
  br i1 %matters, label %begin, label %done
begin:
  %thread = call ptr @this.thread()
  %list.at = getelementptr %record, ptr %thread, i64 0, i32 4
  br label %look
look:
  %link = phi ptr [%list.at, %begin], [%node, %compare]
  %node = load ptr, ptr %link
  %end = icmp eq ptr %node, null
  br i1 %end, label %hold, label %compare
compare:
  %count.at = getelementptr %destructor, ptr %node, i64 0, i32 3
  %theirs = load ptr, ptr %count.at
  %held = icmp eq ptr %theirs, %count
  br i1 %held, label %done, label %look
hold:
  call i32 @jitactors.runtime.at_thread_exit(ptr null, ptr null, ptr %count)
  br label %done
done:
  %result = call i32 @pthread_setspecific(i64 %key, ptr %value)
  ret i32 %result
}

; Run the newest first. One that registers another is followed by that one.
define internal void @run.destructors(ptr %list.at) nounwind {
entry:
  %first = load ptr, ptr %list.at
  %none = icmp eq ptr %first, null
  br i1 %none, label %done, label %begin
begin:
  atomicrmw add ptr @jitactors.python.ending_threads, i64 2 seq_cst
  br label %restart
restart:
  %head = load ptr, ptr %list.at
  br label %look
look:
  %node = phi ptr [%head, %restart], [%next, %examine], [%next, %run]
  %end = icmp eq ptr %node, null
  br i1 %end, label %finish, label %examine
examine:
  %fields = load %destructor, ptr %node
  %next = extractvalue %destructor %fields, 0
  %function = extractvalue %destructor %fields, 1
  %has.run = icmp eq ptr %function, null
  br i1 %has.run, label %look, label %run
run:
  %function.at = getelementptr %destructor, ptr %node, i64 0, i32 1
  store ptr null, ptr %function.at
  %argument = extractvalue %destructor %fields, 2
  call void %function(ptr %argument)
  %new.head = load ptr, ptr %list.at
  %same = icmp eq ptr %new.head, %head
  br i1 %same, label %look, label %restart
finish:
  call void @count.down(ptr @jitactors.python.ending_threads)
  br label %done
done:
  ret void
}

; The C library goes through the keys up to four times. Other keys' destructors may use
; thread-locals and programs, so those last until the last sure round.
define internal void @end.thread(ptr %thread) nounwind {
entry:
  %key = load i64, ptr @key
  call i32 @pthread_setspecific(i64 %key, ptr %thread)
  %list.at = getelementptr %record, ptr %thread, i64 0, i32 4
  call void @run.destructors(ptr %list.at)
  %rounds.at = getelementptr %record, ptr %thread, i64 0, i32 5
  %rounds = load i64, ptr %rounds.at
  %more = add i64 %rounds, 1
  store i64 %more, ptr %rounds.at
  %last = icmp eq i64 %more, $key_rounds
  br i1 %last, label %finish, label %done
finish:
  call i32 @pthread_setspecific(i64 %key, ptr null)
  %list = load ptr, ptr %list.at
  call void @forget.thread(ptr %thread)
  call void @release.programs(ptr %list)
  br label %done
done:
  ret void
}

define internal void @forget.thread(ptr %thread) nounwind {
entry:
  call void @lock()
  %fields = load %record, ptr %thread
  %table = extractvalue %record %fields, 0
  %length = extractvalue %record %fields, 1
  %next = extractvalue %record %fields, 2
  %link = extractvalue %record %fields, 3
  call void @attach(ptr %link, ptr %next)
  call void @unlock()
  br label %look
look:
  %index = phi i64 [0, %entry], [%following, %clear]
  %end = icmp eq i64 %index, %length
  br i1 %end, label %done, label %clear
clear:
  call void @clear(ptr %thread, i64 %index)
  %following = add i64 %index, 1
  br label %look
done:
  call void @free(ptr %table)
  call void @free(ptr %thread)
  ret void
}

; A program may be freed the moment that its count falls, so nothing reads it after that.
define internal void @release.programs(ptr %list) nounwind {
entry:
  br label %look
look:
  %node = phi ptr [%list, %entry], [%next, %count]
  %end = icmp eq ptr %node, null
  br i1 %end, label %done, label %count
count:
  %fields = load %destructor, ptr %node
  %next = extractvalue %destructor %fields, 0
  %count.at = extractvalue %destructor %fields, 3
  call void @free(ptr %node)
  call void @count.down(ptr %count.at)
  br label %look
done:
  ret void
}

define internal void @count.down(ptr %count) nounwind {
entry:
  %old = atomicrmw sub ptr %count, i64 2 seq_cst
  %awaited = icmp eq i64 %old, 3
  br i1 %awaited, label %ring, label %done
ring:
  call void @jitactors.runtime.ring(ptr %count)
  br label %done
done:
  ret void
}

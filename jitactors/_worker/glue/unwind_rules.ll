; From an address of code to the rule for leaving its frame. All of this runs in signal handlers.
;
; A rule says that the caller's stack pointer is a register plus an offset. `fp_at` and `return_at`
; are where two registers are saved, relative to that: 0 if one is not saved, and 1 if it is lost.
; _link/call_frames.py describes the tables, and _link/code_map.py the trailer of a block of code.

@jitactors.python.find_object = external global ptr
@jitactors.python.trailer_mark = external global i8

declare i32 @dl_iterate_phdr(ptr, ptr)
declare ptr @memmem(ptr, i64, ptr, i64)
declare i32 @prctl(i32, ...)

; The record for an address in an arena, or null. %last keeps the trailer between calls.
define internal ptr @arena.fde(ptr %pc, ptr %range, ptr %last) nounwind {
entry:
  %trailer = call ptr @trailer.after(ptr %pc, ptr %range, ptr %last)
  %is.plain = icmp eq ptr %trailer, null
  br i1 %is.plain, label %none, label %begin
begin:
  %code = call ptr @code.before(ptr %trailer)
  %count = load i32, ptr %trailer->tables, align 1
  br label %look
look:
  %n = phi i32 [0, %begin], [%next, %search]
  %is.over = icmp eq i32 %n, %count
  br i1 %is.over, label %none, label %search
search:
  %next = add i32 %n, 1
  %offset.at = getelementptr i32, ptr %trailer->tables, i32 %next
  %offset = load i32, ptr %offset.at, align 1
  %table = getelementptr i8, ptr %code, i32 %offset
  %fde = call ptr @table.fde(ptr %table, ptr %pc)
  %is.absent = icmp eq ptr %fde, null
  br i1 %is.absent, label %look, label %found
found:
  ret ptr %fde
none:
  ret ptr null
}

; Null for a block that has only stubs.
define internal ptr @trailer.after(ptr %pc, ptr %range, ptr %last) nounwind {
entry:
  %known = load ptr, ptr %last
  %may.cover = icmp ult ptr %pc, %known
  br i1 %may.cover, label %compare, label %search
compare:
  %code = call ptr @code.before(ptr %known)
  %covers = icmp uge ptr %pc, %code
  br i1 %covers, label %same, label %search
same:
  ret ptr %known
search:
  %start = load i64, ptr %range->start
  %length = load i64, ptr %range->length
  %end = add i64 %start, %length
  %address = ptrtoint ptr %pc to i64
  %rest = sub i64 %end, %address
  %trailer = call ptr @memmem(ptr %pc, i64 %rest, ptr @jitactors.python.trailer_mark, i64 $trailer_is_full)
  %is.absent = icmp eq ptr %trailer, null
  br i1 %is.absent, label %none, label %check
check:
  %is.full = load i1, ptr %trailer->is_full
  br i1 %is.full, label %found, label %none
found:
  store ptr %trailer, ptr %last
  ret ptr %trailer
none:
  ret ptr null
}

define internal ptr @code.before(ptr %trailer) nounwind {
  %size = load i32, ptr %trailer->code_size, align 1
  %back = sub i32 0, %size
  %code = getelementptr i8, ptr %trailer, i32 %back
  ret ptr %code
}

define internal ptr @table.fde(ptr %table, ptr %pc) hot nounwind {
entry:
  br label %look
look:
  %fde = phi ptr [%table, %entry], [%next, %classify], [%next, %compare]
  %length = load i32, ptr %fde, align 1
  %is.over = icmp eq i32 %length, 0
  br i1 %is.over, label %none, label %classify
classify:
  %next = getelementptr i8, ptr %fde->cie, i32 %length
  %back = load i32, ptr %fde->cie, align 1
  %is.cie = icmp eq i32 %back, 0
  br i1 %is.cie, label %look, label %compare
compare:
  %covers = call i1 @covers(ptr %fde, ptr %pc)
  br i1 %covers, label %found, label %look
found:
  ret ptr %fde
none:
  ret ptr null
}

define internal i64 @offset.in(ptr %fde, ptr %pc) hot nounwind {
  %distance = load i32, ptr %fde->function, align 1
  %function = getelementptr i8, ptr %fde->function, i32 %distance
  %start = ptrtoint ptr %function to i64
  %address = ptrtoint ptr %pc to i64
  %offset = sub i64 %address, %start
  ret i64 %offset
}

define internal i1 @covers(ptr %fde, ptr %pc) hot nounwind {
  %offset = call i64 @offset.in(ptr %fde, ptr %pc)
  %size = load i32, ptr %fde->size, align 1
  %limit = zext i32 %size to i64
  %covers = icmp ult i64 %offset, %limit
  ret i1 %covers
}

; The record for an address in a library, or null.
define internal ptr @library.fde(ptr %pc) nounwind {
entry:
  %index = call ptr @jitactors.unwind_index(ptr %pc)
  %is.absent = icmp eq ptr %index, null
  br i1 %is.absent, label %none, label %begin
begin:
  %count = load i32, ptr %index->count
  %is.empty = icmp eq i32 %count, 0
  br i1 %is.empty, label %none, label %halve
halve:
  %low = phi i32 [0, %begin], [%new.low, %halve]
  %high = phi i32 [%count, %begin], [%new.high, %halve]
  %sum = add i32 %low, %high
  %middle = lshr i32 %sum, 1
  %function.at = getelementptr [2 x i32], ptr %index->pairs, i32 %middle
  %function.offset = load i32, ptr %function.at
  %function = getelementptr i8, ptr %index, i32 %function.offset
  %is.before = icmp ult ptr %pc, %function
  %new.low = select i1 %is.before, i32 %low, i32 %middle
  %new.high = select i1 %is.before, i32 %middle, i32 %high
  %left = sub i32 %new.high, %new.low
  %goes.on = icmp ugt i32 %left, 1
  br i1 %goes.on, label %halve, label %compare
compare:
  %fde.at = getelementptr [2 x i32], ptr %index->pairs, i32 %new.low, i32 1
  %fde.offset = load i32, ptr %fde.at
  %fde = getelementptr i8, ptr %index, i32 %fde.offset
  %covers = call i1 @covers(ptr %fde, ptr %pc)
  br i1 %covers, label %found, label %none
found:
  ret ptr %fde
none:
  ret ptr null
}

; The .eh_frame_hdr of the library at an address, if it is in the form that linkers write. From
; glibc 2.35, _dl_find_object finds it without a lock.
define ptr @jitactors.unwind_index(ptr %pc) nounwind {
entry:
  %object = alloca [12 x ptr]
  store ptr null, ptr %object->index
  %find = load ptr, ptr @jitactors.python.find_object
  %is.old = icmp eq ptr %find, null
  br i1 %is.old, label %iterate, label %ask
ask:
  call i32 %find(ptr %pc, ptr %object)
  br label %check
iterate:
  store ptr %pc, ptr %object
  call i32 @dl_iterate_phdr(ptr @examine.library, ptr %object)
  br label %check
check:
  %index = load ptr, ptr %object->index
  %is.absent = icmp eq ptr %index, null
  br i1 %is.absent, label %none, label %read
read:
  %encodings = load i32, ptr %index
  %is.usual = icmp eq i32 %encodings, u0x3B031B01
  br i1 %is.usual, label %found, label %none
found:
  ret ptr %index
none:
  ret ptr null
}

; If one of its segments has the address in the first word of %object, note its index and return 1.
define internal i32 @examine.library(ptr %library, i64 %size, ptr %object) nounwind {
entry:
  %pc = load i64, ptr %object
  %base = load i64, ptr %library
  %segments = load ptr, ptr %library->segments
  %count = load i16, ptr %library->count
  br label %look
look:
  %n = phi i16 [0, %entry], [%next, %read]
  %index = phi i64 [0, %entry], [%new.index, %read]
  %has.pc = phi i1 [false, %entry], [%new.has.pc, %read]
  %is.over = icmp eq i16 %n, %count
  br i1 %is.over, label %done, label %read
read:
  %segment = getelementptr [7 x i64], ptr %segments, i16 %n
  %type = load i32, ptr %segment
  %address = load i64, ptr %segment->address
  %length = load i64, ptr %segment->length
  %start = add i64 %base, %address
  %offset = sub i64 %pc, %start
  %within = icmp ult i64 %offset, %length
  %is.loaded = icmp eq i32 %type, 1 ; PT_LOAD
  %covers = and i1 %within, %is.loaded
  %new.has.pc = or i1 %has.pc, %covers
  %is.index = icmp eq i32 %type, u0x6474E550 ; PT_GNU_EH_FRAME
  %new.index = select i1 %is.index, i64 %start, i64 %index
  %next = add i16 %n, 1
  br label %look
done:
  %found = select i1 %has.pc, i64 %index, i64 0
  store i64 %found, ptr %object->index
  %result = zext i1 %has.pc to i32
  ret i32 %result
}

; The rule at a function's first instruction.
define internal void @start.rule(ptr %rule) nounwind {
  store i64 $stack_pointer, ptr %rule->register
  store i64 $pushed_size, ptr %rule->offset
  store i64 0, ptr %rule->fp_at
  store i64 -$pushed_size, ptr %rule->return_at
  store i64 0, ptr %rule->is_signed
  ret void
}

; Run the instructions of a record's CIE, and its own. Return false if they cannot be followed.
define internal i1 @read.rule(ptr %rule, ptr %fde, ptr %pc) nounwind {
entry:
  %reader = alloca [$reader_size x i8], align 8
  %back = load i32, ptr %fde->cie, align 1
  %distance = sub i32 0, %back
  %cie = getelementptr i8, ptr %fde->cie, i32 %distance
  store ptr %cie->augmentation, ptr %reader
  %first = call i64 @take(ptr %reader, i64 1)
  %has.lengths = icmp eq i64 %first, 122 ; "z"
  br i1 %has.lengths, label %letters, label %no
letters:
  %letter = call i64 @take(ptr %reader, i64 1)
  switch i64 %letter, label %letters [i64 0, label %common  i64 83, label %no] ; "S": a signal's frame
common:
  %code.factor = call i64 @unsigned(ptr %reader)
  %data.factor = call i64 @signed(ptr %reader)
  store i64 %code.factor, ptr %reader->code_factor
  store i64 %data.factor, ptr %reader->data_factor
  call i64 @take(ptr %reader, i64 1)
  %is.begun = call i1 @run.record(ptr %rule, ptr %reader, ptr %cie, i64 0)
  br i1 %is.begun, label %own, label %no
own:
  store ptr %fde->augmentation, ptr %reader
  %wanted = call i64 @offset.in(ptr %fde, ptr %pc)
  %is.read = call i1 @run.record(ptr %rule, ptr %reader, ptr %fde, i64 %wanted)
  ret i1 %is.read
no:
  ret i1 false
}

; Skip the augmentation, and run the instructions that apply up to an offset in the function.
define internal i1 @run.record(ptr %rule, ptr %reader, ptr %record, i64 %wanted) nounwind {
entry:
  %remembered = alloca [8 x [$rule_words x i64]]
  %length = load i32, ptr %record, align 1
  %contents = getelementptr i8, ptr %record, i64 4
  %end = getelementptr i8, ptr %contents, i32 %length
  store i64 0, ptr %reader->location
  call void @skip.block(ptr %reader)
  br label %look
look:
  %depth = phi i64 [0, %entry], [%depth, %step], [%deeper, %push], [%shallower, %pop]
  %position = load ptr, ptr %reader
  %location = load i64, ptr %reader->location
  %has.more = icmp ult ptr %position, %end
  %applies = icmp ule i64 %location, %wanted
  %goes.on = and i1 %has.more, %applies
  br i1 %goes.on, label %decode, label %yes
decode:
  %opcode = call i64 @take(ptr %reader, i64 1)
  switch i64 %opcode, label %step [i64 10, label %remember  i64 11, label %recall]
step:
  %is.known = call i1 @run.instruction(ptr %rule, ptr %reader, i64 %opcode)
  br i1 %is.known, label %look, label %no
remember:
  %is.full = icmp eq i64 %depth, 8
  br i1 %is.full, label %no, label %push
push:
  %free = getelementptr [$rule_words x i64], ptr %remembered, i64 %depth
  %current = load [$rule_words x i64], ptr %rule
  store [$rule_words x i64] %current, ptr %free
  %deeper = add i64 %depth, 1
  br label %look
recall:
  %is.empty = icmp eq i64 %depth, 0
  br i1 %is.empty, label %no, label %pop
pop:
  %shallower = sub i64 %depth, 1
  %top = getelementptr [$rule_words x i64], ptr %remembered, i64 %shallower
  %earlier = load [$rule_words x i64], ptr %top
  store [$rule_words x i64] %earlier, ptr %rule
  br label %look
yes:
  ret i1 true
no:
  ret i1 false
}

; The labels are DWARF's names. Return false for an unknown instruction.
define internal i1 @run.instruction(ptr %rule, ptr %reader, i64 %opcode) nounwind {
entry:
  %high = lshr i64 %opcode, 6
  %low = and i64 %opcode, 63
  switch i64 %high, label %extended [i64 1, label %advance_loc  i64 2, label %offset  i64 3, label %restore]
extended:
  switch i64 %opcode, label %unknown [
    i64 0, label %done  i64 2, label %advance_locN  i64 3, label %advance_locN
    i64 4, label %advance_locN  i64 5, label %of.register  i64 6, label %of.register
    i64 7, label %of.register  i64 8, label %of.register  i64 9, label %of.register
    i64 12, label %def_cfa_register  i64 13, label %def_cfa_register  i64 14, label %def_cfa_offset
    i64 15, label %def_cfa_expression  i64 16, label %of.register  i64 17, label %of.register
    i64 22, label %of.register  i64 45, label %negate_ra_state  i64 46, label %GNU_args_size]
of.register:
  %named = call i64 @unsigned(ptr %reader)
  switch i64 %opcode, label %expression [
    i64 5, label %offset  i64 17, label %offset  i64 6, label %restore  i64 8, label %restore
    i64 7, label %undefined  i64 9, label %register]
advance_locN:
  %shift = sub i64 %opcode, 2
  %width = shl i64 1, %shift
  %wide = call i64 @take(ptr %reader, i64 %width)
  br label %advance_loc
advance_loc:
  %units = phi i64 [%low, %entry], [%wide, %advance_locN]
  %code.factor = load i64, ptr %reader->code_factor
  %bytes = mul i64 %units, %code.factor
  %location = load i64, ptr %reader->location
  %further = add i64 %location, %bytes
  store i64 %further, ptr %reader->location
  ret i1 true
offset:
  %saved = phi i64 [%low, %entry], [%named, %of.register], [%named, %of.register]
  %is.signed = icmp eq i64 %opcode, 17
  %read = select i1 %is.signed, ptr @signed, ptr @unsigned
  %slots = call i64 %read(ptr %reader)
  %data.factor = load i64, ptr %reader->data_factor
  %at = mul i64 %slots, %data.factor
  call void @note.register(ptr %rule, i64 %saved, i64 %at)
  ret i1 true
restore:
  %restored = phi i64 [%low, %entry], [%named, %of.register], [%named, %of.register]
  %is.return = icmp eq i64 %restored, $return_address
  %initial = select i1 %is.return, i64 -$pushed_size, i64 0
  call void @note.register(ptr %rule, i64 %restored, i64 %initial)
  ret i1 true
register:
  call i64 @unsigned(ptr %reader)
  br label %undefined
expression:
  call void @skip.block(ptr %reader)
  br label %undefined
undefined:
  call void @note.register(ptr %rule, i64 %named, i64 1)
  ret i1 true
def_cfa_register:
  %base = call i64 @unsigned(ptr %reader)
  store i64 %base, ptr %rule->register
  %has.offset = icmp eq i64 %opcode, 12
  br i1 %has.offset, label %def_cfa_offset, label %done
def_cfa_offset:
  %size = call i64 @unsigned(ptr %reader)
  store i64 %size, ptr %rule->offset
  ret i1 true
def_cfa_expression:
  %block = load ptr, ptr %reader
  call void @skip.block(ptr %reader)
  %block.end = load ptr, ptr %reader
  call void @evaluate(ptr %rule, ptr %block, ptr %block.end)
  ret i1 true
negate_ra_state:
  %state = load i64, ptr %rule->is_signed
  %negated = xor i64 %state, 1
  store i64 %negated, ptr %rule->is_signed
  ret i1 true
GNU_args_size:
  call i64 @unsigned(ptr %reader)
  ret i1 true
done:
  ret i1 true
unknown:
  ret i1 false
}

; A frame with SVE's vectors has an expression: a register, and then terms that are added to it.
; Those are constants and multiples of the vectors' length. Any other expression loses the frame.
define internal void @evaluate(ptr %rule, ptr %block, ptr %end) nounwind {
entry:
  %reader = alloca ptr
  store ptr %block, ptr %reader
  call i64 @unsigned(ptr %reader)
  %first = call i64 @take(ptr %reader, i64 1)
  %register = sub i64 %first, 112 ; DW_OP_breg0
  %is.register = icmp ult i64 %register, 32
  br i1 %is.register, label %begin, label %lost
begin:
  %initial = call i64 @signed(ptr %reader)
  br label %look
look:
  %sum = phi i64 [%initial, %begin], [%sum, %multiply], [%sum, %decode], [%more, %plus]
  %term = phi i64 [1, %begin], [%product, %multiply], [%term, %decode], [1, %plus]
  %position = load ptr, ptr %reader
  %goes.on = icmp ult ptr %position, %end
  br i1 %goes.on, label %decode, label %done
decode:
  %opcode = call i64 @take(ptr %reader, i64 1)
  switch i64 %opcode, label %lit [ ; 30 is mul, which each factor has done already
    i64 17, label %consts  i64 30, label %look  i64 34, label %plus  i64 146, label %bregx]
lit:
  %literal = sub i64 %opcode, 48
  %is.literal = icmp ult i64 %literal, 32
  br i1 %is.literal, label %multiply, label %lost
consts:
  %constant = call i64 @signed(ptr %reader)
  br label %multiply
bregx:
  %operands = call i64 @take(ptr %reader, i64 2)
  %is.vg = icmp eq i64 %operands, 46 ; the number of words in a vector, plus 0
  br i1 %is.vg, label %vg, label %lost
vg:
  %setting = call i32 (i32, ...) @prctl(i32 51) ; PR_SVE_GET_VL
  %bytes = trunc i32 %setting to i16
  %count = lshr i16 %bytes, 3
  %words = zext i16 %count to i64
  br label %multiply
multiply:
  %factor = phi i64 [%literal, %lit], [%constant, %consts], [%words, %vg]
  %product = mul i64 %term, %factor
  br label %look
plus:
  %more = add i64 %sum, %term
  br label %look
done:
  store i64 %register, ptr %rule->register
  store i64 %sum, ptr %rule->offset
  ret void
lost:
  store i64 -1, ptr %rule->register
  ret void
}

define internal void @note.register(ptr %rule, i64 %register, i64 %at) nounwind {
entry:
  switch i64 %register, label %done [i64 $frame_pointer, label %fp  i64 $return_address, label %return]
fp:
  store i64 %at, ptr %rule->fp_at
  ret void
return:
  store i64 %at, ptr %rule->return_at
  ret void
done:
  ret void
}

; A number of `size` bytes. A reader's first word is its position.
define internal i64 @take(ptr %reader, i64 %size) nounwind {
entry:
  %start = load ptr, ptr %reader
  %end = getelementptr i8, ptr %start, i64 %size
  store ptr %end, ptr %reader
  br label %read
read:
  %after = phi ptr [%end, %entry], [%at, %read]
  %upper = phi i64 [0, %entry], [%value, %read]
  %at = getelementptr i8, ptr %after, i64 -1
  %byte = load i8, ptr %at
  %digit = zext i8 %byte to i64
  %shifted = shl i64 %upper, 8
  %value = or i64 %shifted, %digit
  %is.over = icmp eq ptr %at, %start
  br i1 %is.over, label %done, label %read
done:
  ret i64 %value
}

; LEB128.
define internal i64 @unsigned(ptr %reader) nounwind {
entry:
  br label %read
read:
  %lower = phi i64 [0, %entry], [%value, %read]
  %weight = phi i64 [1, %entry], [%next, %read]
  %byte = call i64 @take(ptr %reader, i64 1)
  %digit = and i64 %byte, 127
  %part = mul i64 %digit, %weight
  %value = or i64 %lower, %part
  %next = shl i64 %weight, 7
  %is.last = icmp eq i64 %digit, %byte
  br i1 %is.last, label %done, label %read
done:
  ret i64 %value
}

define internal i64 @signed(ptr %reader) nounwind {
  %start = load i64, ptr %reader
  %value = call i64 @unsigned(ptr %reader)
  %end = load i64, ptr %reader
  %digits = sub i64 %end, %start
  %bits = mul i64 %digits, 7
  %spare = call i64 @llvm.usub.sat(i64 64, i64 %bits)
  %raised = shl i64 %value, %spare
  %extended = ashr i64 %raised, %spare
  ret i64 %extended
}

define internal void @skip.block(ptr %reader) nounwind {
  %size = call i64 @unsigned(ptr %reader)
  %start = load ptr, ptr %reader
  %end = getelementptr i8, ptr %start, i64 %size
  store ptr %end, ptr %reader
  ret void
}

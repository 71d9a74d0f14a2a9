; REFUSED: needs over 3000000001 bytes
@nearly = global { i8, [3000000000 x i8] } { i8 1, [3000000000 x i8] zeroinitializer }
define i64 @check() { ret i64 1 }

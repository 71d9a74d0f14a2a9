; REFUSED: needs over 3000000000 bytes
@zeros = constant [3000000000 x i8] zeroinitializer
define i64 @check() { ret i64 1 }

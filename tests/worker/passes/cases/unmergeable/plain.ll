; APPLIES: no
define i128 @check() { ret i128 1 }

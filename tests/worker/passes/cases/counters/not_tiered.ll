; APPLIES: no
define void @f() { ret void }

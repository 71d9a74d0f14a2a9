; RULES OUT: partitioned
define void @f() { ret void }

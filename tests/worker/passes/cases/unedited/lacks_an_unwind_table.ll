; RULES OUT: direct
define void @f() nounwind { ret void }

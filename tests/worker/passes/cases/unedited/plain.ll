; APPLIES: no
define void @f() uwtable { ret void }

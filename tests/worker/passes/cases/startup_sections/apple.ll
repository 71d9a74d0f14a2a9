; REFUSED: entry is in section __DATA,__mod_init_func
@entry = constant ptr @f, section "__DATA,__mod_init_func"
define void @f() { ret void }

; RULES OUT: merged
define i256 @check() { ret i256 1 }

; REFUSED: entry is in section .CRT\$XCU, which only the system's loader
@entry = constant ptr @f, section ".CRT$XCU"
define void @f() { ret void }

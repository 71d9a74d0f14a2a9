; REFUSED: jitactors.runtime.address is reserved
define void @jitactors.runtime.address() { ret void }

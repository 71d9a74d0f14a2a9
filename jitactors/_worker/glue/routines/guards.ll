; A diverted frame returns to the second word, which faults. An unwinder looks just before that.
define internal void @landing() naked nounwind uwtable {
  call void asm sideeffect ".cfi_personality 0x1b, personality\0A .cfi_undefined $RETURN_ADDRESS\0A .long $CHECKPOINT_FAULT, $CHECKPOINT_FAULT", ""()
  unreachable
}

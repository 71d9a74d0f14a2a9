"""The worker process: the only code that loads LLVM.

`server` takes orders, and `build` carries them out. `intake` and `sources` make one verified module
of a unit's sources. `prepare` reads that with `ir`, and has `attributes`, `thread_locals`,
`block_addresses` and `sharing` edit it. Small modules are built together by `merge`.
"""

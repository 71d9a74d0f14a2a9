"""A compiler. It owns modules, and it builds for whichever compiler owns one.

`actor` is its message loop and its jobs. As an owner it has a `module_set`, a `memory_manager`,
`swaps`, and `tiering` with its `tier_queue`. `building` turns a unit into orders, `work` sends
them, and `pipeline` loads the result. As a builder it has two `worker`s, each of which keeps one
`process` running: the LLVM context is there.
"""

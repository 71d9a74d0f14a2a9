"""A compiler. It owns modules, and it builds for whichever compiler owns one.

`actor` is its message loop. As an owner it has a `module_set`, a `memory_manager`, `new_programs`,
`swaps` and `tiering`. `building` turns a unit into orders, `work` sends them, and `pipeline` loads
the result. As a builder it has three `worker`s, each with a `runner` for its jobs. Each keeps one
`process` running, which `launch` starts: the LLVM context is there.
"""

"""Calls between Python and generated code.

A `function` calls through a thunk, with `arguments` and `columns` as the slow path. Thunks are
`glue`, as is the native half of `callbacks`, `thread_locals` and `signal_handlers`.
"""

"""Leaving generated code early.

A call that may be left has one of `frames`. Native handlers decide whether it can be, and count the
routines in `stateless` as generated code. Then `traps` makes the exception, with the help of
`backtrace` and `foreign_exceptions`.
"""

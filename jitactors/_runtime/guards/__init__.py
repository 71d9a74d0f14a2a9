"""Leaving generated code early.

A call that may be left has one of `frames`. When a signal or an exception comes, `traps` decides
what to raise, with the help of `backtrace` and `foreign_exceptions`.
"""

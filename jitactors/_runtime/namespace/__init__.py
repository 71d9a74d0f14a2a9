"""Modules that link against each other by name.

`proposals` checks a source against the `name_table` and adds it. That table points `entries` to the
newest definitions. `namespaces` says how long members live.
"""

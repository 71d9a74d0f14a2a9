"""Modules that link against each other by name.

The `name_table` takes `proposals`, and points `entries` to the newest definitions. `namespaces`
says how long members live.
"""

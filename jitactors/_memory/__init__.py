"""Executable memory. All of it is synchronous.

The `Arena` is the mappings, and `FreeSpace` the policy for placing blocks in them. The `Ledger`
records every block and enforces the limit. Its owner hands blocks out as an `InFlightAllocation`,
which can write them, and which ends as `Allocation`s that only keep them.
"""

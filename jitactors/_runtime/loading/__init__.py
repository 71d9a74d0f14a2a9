"""Code in memory, whoever it belongs to.

`loader` writes all of it. `builds` and `symbol_table` are what Python keeps of a program's code.
`stubs` gives each of the `exports` one address. `profile` reads a tiered program's counters.
"""

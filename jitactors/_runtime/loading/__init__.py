"""Code in memory, whoever it belongs to.

`loader` writes all of it. `builds` records which of a program's builds its functions run, and
`stubs` gives each of the `exports` one address. `profile` reads a tiered program's counters.
"""

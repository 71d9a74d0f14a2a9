"""What keeps a program, and what runs at its start and its end.

`lifetimes` has modules, programs and leases. `initialisers` runs constructors. `mortal_programs`
runs destructors, when `destructors` says that it is time.
"""

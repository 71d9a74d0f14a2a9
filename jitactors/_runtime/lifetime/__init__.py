"""What keeps a program, and what runs at its start and its end.

`lifetimes` has modules, programs and leases. `routines` runs constructors and destructors, and
`destructors` says when it is time for the latter.
"""

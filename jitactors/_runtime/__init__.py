"""What runs in the application, apart from the actors. All of it is synchronous.

A `LinkContext` checks a build against its options, and `loader` writes it into memory as a
`Program`. `lifetimes` says what keeps a program, `stubs` how calls reach it, and `handles` is what
users hold. Calls go through `glue`, with `arguments` as its slow path. `initialisers` and
`destructors` run a program's own start and end. A call that may be left early has one of `frames`;
`guards` has the signal handlers, and `traps` decides what they do. A namespace has `entries`, a
`name_table` that takes `proposals`, and lifetimes in `namespaces`. `libraries` is `inline_from`.
"""

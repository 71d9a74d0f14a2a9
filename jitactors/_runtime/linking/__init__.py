"""From a build to a program.

A `link_context` checks the build against its signatures, its `imports` and the `libraries` of
`inline_from`. The `program_loader` then gives it addresses, and passes it to the loader.
"""

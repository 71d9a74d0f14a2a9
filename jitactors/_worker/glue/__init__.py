"""The IR of glue: the code between Python and generated functions.

`thunks` writes a thunk or a callback for one signature, with `parameters` and an `emitter`.
`routines/` has what those share, what generated code calls unasked, and the signal handlers.
The application installs each piece once, for the whole process.
"""

"""The IR of glue: the code between Python and generated functions.

`thunks` writes a thunk or a callback for one signature, with `parameters` and an `emitter`. The .ll
files hold the routines that those share, and the guards' signal handlers.
The application installs each piece once, for the whole process.
"""

"""The routines that thunks, callbacks and generated code call, written in our own language.

These files are translated to IR, and never run. `_language/primitives.py` says what they may use.
"""

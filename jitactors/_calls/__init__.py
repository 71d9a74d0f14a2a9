"""Calls between Python and generated code: signatures, thunks and callbacks."""

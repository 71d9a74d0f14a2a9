"""The one model of IR, which the passes read and edit.

llvmlite hides aliases and attributes and can edit next to nothing, so the model is read from the
text that LLVM prints. Each level is read only when asked for, in linear time:

    index          the module: its entities, with `attributes`, `metadata` and `assembly`
    body           a function's blocks; `flow` has their loops and live values
    instructions   one instruction, with its operands and its type

`lexer` escapes every character within a string that could mean something outside one, so a plain
search of *escaped* text never matches inside a string or a quoted name. `intake` and `sources` make
one verified module of a unit's sources, and `pieces` writes a part of one.
"""

"""The worker process: the only code that loads LLVM.

`server` takes orders. A source is read once, into the model in `ir`. One list of `passes` edits it.
A route, in `routes`, then decides only who emits which functions, and `build` makes the image.
"""

"""Everything that differs between operating systems, processors and versions of CPython.

`libc`, `pages`, `libraries`, `processes` and `fork` make the system calls. Each processor has one
file that fills in an `Architecture`, and `host` picks the one that this process runs on. `cpython`
knows the layouts of objects that generated code reads.
"""

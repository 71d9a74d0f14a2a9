"""LLVM itself: llvmlite's C functions in `api`, and modules and contexts in `binding`.

llvmlite has no call for what `processors` and `remarks` find out, so they read `standard_error`.
"""

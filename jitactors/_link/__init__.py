"""The linker: object file -> link graph -> image -> running code. All of it is synchronous.

In a worker, `elf` reads objects into `graph`s, which know no file format, and `layout` turns those
into an image, with `segments`. In the application, `symbols` finds what lies
outside, `patch` fills in the addresses, and `unwind`, `debugger` and `perf_map` register the code.
`code_map` leads from an address back to a function, with `call_frames` and `line_table`.
"""

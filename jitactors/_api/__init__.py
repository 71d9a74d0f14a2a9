"""The edge: everything that runs in a caller's task or thread before the actors see a request.

`methods` turns each method of a Jit into one of the `requests`. A `reference` enters that in the
`request_table`, has `admission` check it, and sends the job to the dispatcher. `jit` opens the
actors under trio, and `loop_thread` hosts them for the asyncio and blocking fronts.
"""

"""The edge: everything that runs in a caller's task or thread before the actors see a request.

`opening` starts the workers, and then has `jit` run the actors under trio. `loop_thread` hosts
that run for the asyncio and blocking fronts, whose callers each make a `thread_request`.

`methods` turns each method of a Jit into one of the `requests`. A `reference` enters that in the
`request_table`, has `admission` check it, and sends the job to the dispatcher.
"""

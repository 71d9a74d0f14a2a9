"""The way to a worker on another machine, through a `concurrent.futures.Executor`.

    transport -> its thread -> executor -> far_side -> a worker process that it keeps

Only pieces go. Each is bytes alone, and asks nothing of the machine that compiles it.
"""

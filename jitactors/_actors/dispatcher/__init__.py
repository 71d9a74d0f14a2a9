"""The dispatcher: it decides what happens next, and where. It never touches a module.

`actor` is its message loop. The rest is synchronous: `states` follows each request, `turns` keeps
each module's order, `backlog` and `tier_queue` hold what waits for a worker, and `import_graph`
says whose leases a replacement affects.
"""

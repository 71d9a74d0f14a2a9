"""The dispatcher: it decides what happens next, and where. It never touches a module.

`actor` is its message loop. `states` follows each request, and `turns` keeps each module's order.
`backlog` holds what waits for a worker, and `tier_turns` shares out the background builds.
`import_graph` refuses cycles, and says whose leases a replacement affects.
"""

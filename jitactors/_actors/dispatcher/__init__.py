"""The dispatcher: it decides what happens next, and where. It never touches a module.

`actor` is its message loop. `states` follows each request, and keeps each module's order.
`backlog` holds what waits for a worker, `pool` gives it out, and `tier_turns` gives out turns for
background builds. Both divide time among tenants by `shares`, and `tuning` has their constants.
`import_graph` refuses cycles, and says whose leases a replacement affects.
"""

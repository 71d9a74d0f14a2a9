"""The actors: trio tasks whose state is their own, and which talk only through channels.

The dispatcher orders requests and hands out work. Each compiler owns its modules, and builds for
any compiler. The allocator owns the arena, and the registrar the namespaces. `messages` lists
all that they say, `mailbox` carries it, and `jobs` sees that each request gets one reply. `system`
starts and stops them.
"""

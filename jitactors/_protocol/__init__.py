"""The records that cross the socket to a worker, and the rules that both sides must agree on.

Workers import this, so its records are mostly named tuples: attrs would slow their start.
"""

"""Who emits which functions. A route never changes what the program means.

    whole         one worker, one object: `build.whole`. Any source can go this way
    merged        several small sources in one object, which is then cut apart
    direct        a large source at O0, emitted as it is while another worker reads it
    partitioned   a large source, in pieces for several workers
    promoted      the hot functions of a tiered program

The passes say which routes a source may take. `partitions` and `wrappers` serve the last two.
"""

"""The constants that tune the queue, with the reason for each. Times are in seconds."""

# Small sources go to a worker together. These bound how long one can hold the others up.
MOST_JOBS_IN_A_BATCH = 32
BYTES_IN_A_BATCH, BYTES_IF_OTHERS_WAIT = 24 << 10, 8 << 10  # the second is for other tenants' sake

# What a job is charged until its real time is known. Costs are like `CompileUnit.cost`.
FIXED_COST = 4000  # of any order, however small its source
MOST_COST = 1 << 24  # a second or two, so that a flood of cheap jobs starves no expensive one
SECONDS_FOR_A_UNIT = 1e-7
BACKGROUND_TURN = 0.1  # whose build is not known beforehand

# Which jobs the spare worker takes.
CHEAP = 200_000  # some 10 kB of IR at O2, which fits in its time limit
STUCK = 0.25  # once every other worker has been on its order for so long, it takes any cheap job
FEW_JOBS, FEW_TENANTS = 8, 32  # before then, only those of a short lane, among few tenants
DISTRUST = 10.0  # for which a tenant's flood is kept from it, after one of those jobs overran
BEFORE_ANOTHER_SPARE = 5.0  # after one could not start, since a shortage takes a while to pass

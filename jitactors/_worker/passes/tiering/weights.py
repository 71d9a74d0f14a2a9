"""The former name of `Counts.weigh_branches`."""

from ...ir.body import Body
from .counts import Counts
from .sites import Sites


def annotate(body: Body, sites: Sites, counts: Counts) -> None:
    counts.weigh_branches(body, sites)

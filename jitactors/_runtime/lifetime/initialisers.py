"""The old home of `Initialisers`."""

from .routines import Initialisers as Initialisers

"""The orders that turn one unit into an image. Any worker may carry out each."""

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from ..._errors import CompileError
from ..._protocol import glue_keys, orders, signature
from ..._protocol.orders import CompileUnit, Order, Piece, Split
from ..._runtime.loading import signature_keys
from ..._runtime.loading.spec import ModuleSpec
from .. import messages as m
from ..records import Inspection, Remark
from ..tasks import all_of
from .work import Builders, PendingWork

_T = TypeVar("_T")


class Building(NamedTuple):
    """The steps of one build. With a `spec`, a large unit's glue is made meanwhile."""

    builders: Builders
    unit: CompileUnit
    spec: ModuleSpec | None = None

    def begin(self, order: Order[_T], is_urgent: bool = False) -> PendingWork[_T]:
        """Submit the first order of a build, which ends its request's wait when it starts."""
        cost = m.URGENT if is_urgent else self.unit.cost
        return self.builders.submit(order, cost, is_first=True, parts=self.unit.parts)

    async def run(self, is_urgent: bool = False) -> m.Outcome:
        """Build the unit. That is urgent if its job has had its wait for a worker."""
        unit = self.unit
        if not unit.is_large:
            return await self.begin(orders.BuildUnits([unit])).result()
        if unit.suits_two_readers and (self.builders.compilers > 1 or not unit.tiered):
            route = self._build_tiered if unit.tiered else self._build_directly
            if outcome := await route(is_urgent):
                return outcome
        return await self.finish(await self._split(is_urgent).result())

    def _split(
        self, is_urgent: bool, verifies: bool = True, may_be_direct: bool = False
    ) -> PendingWork[Split | orders.Cached]:
        return self.begin(orders.SplitUnit(self.unit, verifies, may_be_direct), is_urgent)

    # Two workers read the source at once. These return None if the second's part failed.

    async def _build_directly(self, is_urgent: bool) -> m.Outcome | None:
        """Have one worker emit the source unedited, while another finds out whether that will do.

        A lone worker finds out first, since only a restart could stop its emitting.
        """
        splitting, order = (
            self._split(is_urgent, may_be_direct=True),
            orders.EmitUnedited(self.unit),
        )
        emit = functools.partial(self.builders.submit, order, self.unit.cost)
        emitting = emit() if self.builders.compilers > 1 else None
        try:
            split = await splitting.result()
            if not isinstance(split, Split) or split.pieces is not None:
                # On another worker the emitting is nearly done, and a restart would cost more.
                return await self.finish(split)
            emitting = emitting or emit()
            async with self._making_glue(split.exports):
                objects = await _value_or_none(emitting)
                return await self._link(split, objects) if objects else None
        finally:
            if emitting:
                emitting.close()

    async def _build_tiered(self, is_urgent: bool) -> m.Outcome | None:
        """Have one worker verify the source and then make glue, while another splits it."""
        with contextlib.closing(self._split(is_urgent, verifies=False)) as splitting:
            verifying = self.builders.submit(orders.VerifySource(self.unit), self.unit.cost)
            is_valid, likely = await _value_or_none(verifying) or (None, [])
            if is_valid is False:
                return None
            async with self._making_glue(likely, glue_keys.PROFILES):
                split = await splitting.result()
        if is_valid is None and isinstance(split, Split):
            return None  # verification was skipped, but the cache missed
        return await self.finish(split)

    # The pieces

    async def finish(self, split: Split | m.Outcome, is_urgent: bool = False) -> m.Outcome:
        """Emit and link a split's pieces. A failure or a cached build is finished already."""
        if not isinstance(split, Split):
            return split
        pieces = split.pieces or ()
        cost = m.URGENT if is_urgent else self.unit.cost // max(len(pieces), 1)
        counting = itertools.count(1)

        def advance() -> None:  # the split and the link are a step each
            self.builders.tell(progress=(next(counting), len(pieces) + 2))

        advance()
        objects = await self._objects(pieces, cost, 1, advance)
        async with self._making_glue(split.exports):
            return await self._link(split, objects)

    async def _objects(
        self, pieces: Sequence[Piece], cost: int, parts: int, on_each: Callable[[], None]
    ) -> list[bytes]:
        """Emit pieces. Slices share their partition's cost, so they queue behind partitions."""

        async def emit(piece: Piece) -> list[bytes]:
            order, whole = orders.EmitPiece(piece), cost if cost == m.URGENT else self.unit.cost
            if self.unit.is_large and (made := await self.builders.try_remotely(order, whole)):
                self.builders.tell(route="remote")
            else:
                made = await self.builders.submit(order, cost, parts=parts).value()
            if isinstance(made, list):
                objects = await self._objects(made, cost, len(made), lambda: None)
            else:
                objects = [made]
            on_each()
            return objects

        made = await all_of(*[functools.partial(emit, each) for each in pieces])
        return [each for objects in made for each in objects]

    async def _link(self, split: Split, objects: list[bytes]) -> m.Outcome:
        order = orders.LinkObjects(split.link_inputs, split.cache_key, objects)
        return await self.builders.submit(order, m.URGENT).result()

    @contextlib.asynccontextmanager
    async def _making_glue(
        self, exports: Iterable[tuple[str, str]], *others: str
    ) -> AsyncIterator[None]:
        """Have another worker make glue during the block.

        The thunk of a declared signature waits until the build has been checked against it.
        """
        declared = dict(self.spec.signatures) if self.spec else {}
        inferred = {prototype for name, prototype in exports if self.spec and name not in declared}
        thunks = {signature_keys.thunk_key(signature.infer(each)) for each in inferred}
        keys = signature_keys.to_wait_for(thunks)
        with contextlib.closing(self.builders.order_glue({*keys, *others})) as ordered:
            yield
            await ordered.install(self.builders.memory)

    async def inspect(self) -> Inspection:
        async def listing(piece: Piece) -> tuple[str, str, list[Any]]:
            cost = self.unit.cost // len(pieces)
            return await self.builders.submit(orders.ListPiece(piece), cost).value()

        pieces = await self.begin(orders.SplitForListing(self.unit)).value()
        listings = await all_of(*[functools.partial(listing, each) for each in pieces])
        irs, assemblies, remarks = zip(*listings, strict=True)
        records = tuple(Remark(*each) for piece in remarks for each in piece)
        return Inspection("\n".join(irs), "\n".join(assemblies), records)


async def _value_or_none(work: PendingWork[_T]) -> _T | None:
    try:
        return await work.value()
    except CompileError:
        return None

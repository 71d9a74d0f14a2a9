"""The orders that turn one unit into an image. Any worker may carry out each."""

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any

import attrs

from ..._errors import CompileError
from ..._protocol import glue_keys, orders, signature
from ..._protocol.orders import Compiled, CompileUnit, Failure, Split
from ..._protocol.profiles import Sample
from ..._runtime.loading import signature_keys
from ..._runtime.loading.spec import ModuleSpec
from .. import messages as m
from ..records import Inspection, Remark
from ..tasks import all_of
from ..ticket import Ticket
from .work import Builders, PendingWork, Result, value_of


@attrs.frozen
class Building:
    """The steps of one build. With a `spec`, a large unit's glue is made meanwhile."""

    _builders: Builders
    _unit: CompileUnit
    _spec: ModuleSpec | None = None

    def _begin(self, kind: str, *more: object, is_urgent: bool = False) -> PendingWork:
        cost = m.URGENT if is_urgent else self._unit.cost
        order = kind, tuple(self._unit), *more
        return self._builders.submit(order, cost, is_first=True, parts=self._unit.parts)

    async def run(self, is_urgent: bool = False) -> m.Outcome:
        """A build is urgent if its job has had its wait for a worker."""
        unit = self._unit
        if not unit.is_large:
            return outcome_of(await self._begin(orders.BUILD).result(), self._builders.request)
        if unit.suits_two_readers and (self._builders.count > 1 or not unit.tiered):
            route = self._build_tiered if unit.tiered else self._build_directly
            if outcome := await route(is_urgent):
                return outcome
        result = await self._begin(orders.SPLIT, None, is_urgent=is_urgent).result()
        return await self._after_split(result)

    # Two workers read the source at once. These return None if the second's part failed.

    def _read_again(self, kind: str) -> PendingWork:
        return self._builders.submit((kind, tuple(self._unit)), self._unit.cost)

    async def _build_directly(self, is_urgent: bool) -> m.Outcome | None:
        """One worker emits the source unedited, while the other finds out whether that will do.

        A lone worker finds out first, since only a restart could stop its emitting.
        """
        splitting = self._begin(orders.SPLIT, orders.EMIT_UNEDITED, is_urgent=is_urgent)
        emitting = self._read_again(orders.EMIT_UNEDITED) if self._builders.count > 1 else None
        try:
            status, value = result = await splitting.result()
            if status != orders.DONE or (split := Split._make(value)).pieces is not None:
                # On another worker the emitting is nearly done, and a restart would cost more.
                return await self._after_split(result)
            emitting = emitting or self._read_again(orders.EMIT_UNEDITED)
            async with self._making_glue(split.exports):
                objects = await _value_or_none(emitting)
                return await self._link(split, objects) if objects else None
        finally:
            if emitting:
                emitting.close()

    async def _build_tiered(self, is_urgent: bool) -> m.Outcome | None:
        """One worker verifies the source, so the other need not. The verifier then makes glue."""
        with self._begin(orders.SPLIT, orders.VERIFY, is_urgent=is_urgent) as splitting:
            is_valid, likely = await _value_or_none(self._read_again(orders.VERIFY)) or (None, ())
            if is_valid is False:
                return None
            async with self._making_glue(likely, glue_keys.PROFILES):
                result = await splitting.result()
        if is_valid is None and result[0] == orders.DONE:
            return None  # verification was skipped, but the cache missed
        return await self._after_split(result)

    # The pieces

    async def _after_split(self, result: Result) -> m.Outcome:
        if result[0] != orders.DONE:
            return outcome_of(result, self._builders.request)
        return await self.finish(Split._make(result[1]))

    async def finish(self, split: Split, is_urgent: bool = False) -> m.Outcome:
        pieces = split.pieces or ()
        cost = m.URGENT if is_urgent else self._unit.cost // max(len(pieces), 1)
        counting = itertools.count(1)

        def advance() -> None:  # the split and the link are a step each
            self._builders.tell(progress=(next(counting), len(pieces) + 2))

        async def emit(piece: Sequence[Any]) -> list[bytes]:
            made = await self._objects(cost, 1, piece)
            advance()
            return made

        advance()
        objects = await _gather(emit, pieces)
        async with self._making_glue(split.exports):
            return await self._link(split, objects)

    async def _objects(self, cost: int, parts: int, piece: Sequence[Any]) -> list[bytes]:
        """Slices share their partition's cost, so they queue behind the other partitions."""
        order, whole = (orders.EMIT, *piece), cost if cost == m.URGENT else self._unit.cost
        if self._unit.is_large and (result := await self._builders.try_remotely(order, whole)):
            self._builders.tell(route="remote")
        else:
            result = await self._builders.submit(order, cost, parts=parts).result()
        if isinstance(made := value_of(result), list):
            return await _gather(functools.partial(self._objects, cost, len(made)), made)
        return [made]

    async def _link(self, split: Split, objects: list[bytes]) -> m.Outcome:
        order = orders.LINK, split.link_inputs, split.cache_key, *objects
        return outcome_of(
            await self._builders.submit(order, m.URGENT).result(), self._builders.request
        )

    @contextlib.asynccontextmanager
    async def _making_glue(
        self, prototypes: Iterable[tuple[str, str]], *others: str
    ) -> AsyncIterator[None]:
        """Have another worker make glue during the block."""
        keys = _thunk_keys(prototypes, self._spec).union(others)
        with contextlib.closing(self._builders.order_glue(keys)) as ordered:
            yield
            await ordered.install(self._builders.memory)

    # Other uses of a unit

    async def read_for_promotion(self) -> None:
        await self._begin(orders.PROMOTE, None).value()

    async def split_hot_code(self, sample: Sample) -> list[Split | None]:
        """The pieces of the continuations, and those of the hot functions."""
        splits = await self._begin(orders.PROMOTE, tuple(sample)).value()
        return [each and Split._make(each) for each in splits]

    async def inspect(self) -> Inspection:
        async def listing(piece: Sequence[Any]) -> list[Any]:
            cost = self._unit.cost // len(pieces)
            return [await self._builders.submit((orders.LIST_PIECE, *piece), cost).value()]

        pieces = await self._begin(orders.INSPECT).value()
        irs, assemblies, remarks = zip(*await _gather(listing, pieces), strict=True)
        records = tuple(Remark(*each) for piece in remarks for each in piece)
        return Inspection("\n".join(irs), "\n".join(assemblies), records)


async def _gather(step: Callable[[Any], Awaitable[list[Any]]], pieces: Sequence[Any]) -> list[Any]:
    """Take the step for all the pieces at once, and join the results in order."""
    results: list[list[Any]] = [[] for _ in pieces]
    waiting = enumerate(pieces)  # trio starts tasks in any order, and the largest is first

    async def take_next() -> None:
        number, piece = next(waiting)
        results[number] = await step(piece)

    await all_of(*[take_next] * len(pieces))
    return [each for result in results for each in result]


async def _value_or_none(work: PendingWork) -> Any:
    try:
        return await work.value()
    except CompileError:
        return None


def _thunk_keys(prototypes: Iterable[tuple[str, str]], spec: ModuleSpec | None) -> set[str]:
    """The thunks that need no declared signature. The rest wait until the build is checked."""
    declared = dict(spec.signatures) if spec else {}
    inferred = {prototype for name, prototype in prototypes if spec and name not in declared}
    return {signature_keys.thunk_key(signature.infer(each)) for each in inferred}


def outcome_of(result: Result, request: Ticket | None) -> m.Outcome:
    status, value = result
    if status == orders.FAILED:
        return Failure._make(value)
    compiled = Compiled.unpack(value)
    if request:
        request.tell(route="cache" if status == orders.CACHED else compiled.image.route)
    return compiled

"""Reads a table or a stream a batch at a time, and gathers a query's result. It needs pyarrow."""

import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from .._language.query.plan import Plan, Select, label_of, plan
from .._language.query.results import Stored, Total
from .._language.query.storage import VIEWS, storage_of
from .._language.reading import suggestion
from .._link import vector_routines
from .._protocol.orders import Target
from .._runtime.calls.function import Function
from .._runtime.handles import Module
from .._runtime.loading.spec import ModuleSpec
from .batches import Batch

# The values in a batch, which bound its memory and the wait for Ctrl-C; and its rows.
_MOST_VALUES, _LEAST_ROWS, _MOST_ROWS = 1 << 23, 1 << 15, 1 << 19
_LEVEL = 2


def planned(
    given: Any, where: str | None, select: Select, target: Target
) -> tuple[ModuleSpec, Callable[[Module], "Scan"]]:
    """What to compile, and what then makes the Scan from the Module."""
    if hasattr(given, "__arrow_c_stream__") or hasattr(given, "__arrow_c_array__"):
        raise TypeError(
            f"query takes a schema, such as table.schema, not a {type(given).__name__}; "
            "for a data frame, pass pyarrow.table(frame).schema"
        )
    try:
        schema = pa.schema(given)
    except (TypeError, ValueError) as error:
        raise TypeError(f"expected an Arrow schema, not {type(given).__name__}: {error}") from None
    find_routine = functools.partial(vector_routines.widest, target.features)
    ir, made = plan(schema, where, select, find_routine)

    def make(module: Module) -> Scan:
        with module:
            return Scan(made, {name: module[name] for name in module})

    return ModuleSpec((ir,), (), _LEVEL, (), (), "query"), make


class Scan:
    """A plan with its code. It has no state, so any number of threads may call it."""

    def __init__(self, plan: Plan, code: dict[str, Function]) -> None:
        self._plan = plan
        self._code = code
        self._size = min(max(_MOST_VALUES // len(plan.entries), _LEAST_ROWS), _MOST_ROWS)
        self._totals = [each for each in plan.entries if isinstance(each, Total)]
        # pyarrow's filter fails on views, even where they are within another type.
        forms = [storage_of(each) for each in plan.result.types if not pa.types.is_dictionary(each)]
        self._may_have_views = None in forms or VIEWS in forms

    def __call__(self, data: Any, cancel: int) -> pa.Table:
        batches, schema = self._batches(data, cancel), self._plan.result
        if not self._totals:
            return pa.Table.from_batches([self._rows(*each) for each in batches], schema)
        states: list[tuple[int, Any]] = [(0, None)] * len(self._totals)
        for batch, _ in batches:
            states = [
                total.updated(state, batch.cells, total.rows and batch.column(total.rows))
                for total, state in zip(self._totals, states, strict=True)
            ]
        arrays = map(Total.result, self._totals, states, map(label_of, schema.names))
        return pa.Table.from_arrays(list(arrays), schema=schema)

    def _rows(self, batch: Batch, given: Mapping[str, pa.Array]) -> pa.RecordBatch:
        space, _, entries, schema = self._plan
        arrays = [batch.column(e) if isinstance(e, Stored) else given[str(e)] for e in entries]
        if space.mask is None:
            return pa.RecordBatch.from_arrays(arrays, schema=schema)
        return batch.filtered(arrays, self._may_have_views)

    def _batches(self, data: Any, cancel: int) -> Iterator[tuple[Batch, dict[str, pa.Array]]]:
        """Run each batch, and give it with its columns, until the cancel byte is set."""
        schema, chunks = _opened(data)
        places = {name: _place(schema, name, kind) for name, kind in self._plan.needs.items()}
        for chunk in chunks:
            for start in range(0, len(chunk), self._size):
                rows = chunk if len(chunk) <= self._size else chunk.slice(start, self._size)
                given = {name: rows.column(place) for name, place in places.items()}
                batch = Batch(self._plan, self._code, len(rows))
                batch.run(given, cancel)
                if _is_set(cancel):
                    return
                yield batch, given
            if _is_set(cancel):
                return

    def __repr__(self) -> str:
        return ", ".join(f"{each.name}: {each.type}" for each in self._plan.result)


def _is_set(cancel: int) -> bool:
    return bool(cancel and ctypes.c_byte.from_address(cancel).value)


def _opened(data: Any) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    if isinstance(data, pa.Table):
        return data.schema, data.to_reader()
    if isinstance(data, pa.RecordBatchReader):
        return data.schema, data
    if isinstance(data, pa.RecordBatch):
        return data.schema, [data]
    message = f"a query takes a table, such as pyarrow's or polars', not this {type(data).__name__}"
    try:
        if hasattr(data, "__arrow_c_stream__"):
            return _opened(pa.RecordBatchReader.from_stream(data))
        if hasattr(data, "__arrow_c_array__"):
            return _opened(pa.record_batch(data))
    except pa.ArrowInvalid as error:
        message += f": {error}"
    raise TypeError(message)


def _place(schema: pa.Schema, name: str, kind: pa.DataType) -> int:
    if (place := int(schema.get_field_index(name))) < 0:
        if name in schema.names:
            raise ValueError(f"the data has several columns called {name}")
        raise ValueError(f"the data has no column {name}{suggestion(name, schema.names)}")
    if (found := schema.field(place).type) != kind:
        raise TypeError(f"{name} is {found} in the data, but the query was made for {kind}")
    return place

"""Random tables in every layout, and random formulas with the SQL that means the same."""

import datetime
import decimal
import itertools

import pyarrow as pa

WORDS = ["", "a", "a\0", "ORD", "ORDER", "é", "日本語", "1234567", "12345678", "12345679", "it's"]
WORDS += ["twelve bytes", "thirteen byte", "thirteen bytes or more, été", "x" * 70, "x" * 70 + "y"]
DAY = datetime.date(2024, 2, 28)
DAYS = [DAY + datetime.timedelta(n) for n in (-30000, -1, 0, 1, 2, 400)]
MOMENTS = [
    datetime.datetime.combine(day, time)
    for day, time in itertools.product(DAYS, [datetime.time(), datetime.time(12, 30, 1)])
]
DIGITS = ["0", "0.05", "0.06", "0.07", "-0.05", "1", "2.5", "-7", "100.1"]
DECIMALS = list(map(decimal.Decimal, DIGITS))
INTEGERS = [0, 1, 2, 3, 5, 7, 60, 100, 127]
SIGNED = [*INTEGERS, -1, -2, -7, -128]
FLOATS = [0.0, 0.5, 1.0, -2.5, 7.0, 100.25, 1e10]
# Each column's family, type and values.
COLUMNS = {
    "flag": ("bool", pa.bool_(), [True, False]),
    **{f"i{n}": ("int", pa.type_for_alias(f"int{n}"), SIGNED) for n in (8, 16, 32, 64)},
    **{f"u{n}": ("int", pa.type_for_alias(f"uint{n}"), INTEGERS) for n in (8, 16, 32, 64)},
    "f64": ("float", pa.float64(), FLOATS),
    "money": ("decimal", pa.decimal128(15, 2), DECIMALS),
    "fine": ("decimal", pa.decimal128(18, 4), DECIMALS),
    "wide": ("decimal", pa.decimal128(38, 4), [*DECIMALS, decimal.Decimal(-(10**25))]),
    "day": ("time", pa.date32(), DAYS),
    "day64": ("time", pa.date64(), DAYS),
    **{f"at_{e}": ("time", pa.timestamp(e), MOMENTS) for e in ("s", "ms", "us", "ns")},
    "text": ("string", pa.string(), WORDS),
    "large": ("string", pa.large_string(), WORDS),
    "viewed": ("string", pa.string_view(), WORDS),
    "coded": ("string", pa.dictionary(pa.int8(), pa.string()), WORDS),
    "coded_view": ("string", pa.dictionary(pa.uint32(), pa.string_view()), WORDS),
    "coded_int": ("int", pa.dictionary(pa.int64(), pa.int16()), SIGNED),
    "coded_flag": ("bool", pa.dictionary(pa.int16(), pa.bool_()), [True, False]),
    "coded_money": ("decimal", pa.dictionary(pa.int32(), pa.decimal128(9, 2)), DECIMALS),
}
SCHEMA = pa.schema({name: kind for name, (_, kind, _) in COLUMNS.items()})


def chunk(draw, kind, choices, length):
    """A slice, with nulls or with no bitmap. A dictionary is its own, and may have a null."""
    before, choices = draw.choice([0, 0, 3, 8, 21]), [*choices, *[None] * draw.choice([0, 1, 4])]
    if not pa.types.is_dictionary(kind):
        return pa.array(draw.choices(choices, k=before + length), kind)[before:]
    entries = pa.array(draw.sample(choices, len(choices)), kind.value_type)[draw.randrange(2) :]
    places = chunk(draw, kind.index_type, range(len(entries)), length)
    return pa.DictionaryArray.from_arrays(places, entries)


def table(draw, lengths=(0, 1, 15, 16, 17, 100, 600)):
    columns = [
        pa.chunked_array(
            [chunk(draw, kind, choices, n) for n in draw.sample(lengths, len(lengths))]
        )
        for _, kind, choices in COLUMNS.values()
    ]
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def plain(given):
    """The same values, with no dictionary or view."""
    kinds = [getattr(each, "value_type", each) for each in given.schema.types]
    kinds = [pa.string() if each == pa.string_view() else each for each in kinds]
    arrays = [pa.array(e.to_pylist(), kind) for e, kind in zip(given.columns, kinds, strict=True)]
    return pa.table(arrays, names=given.column_names)


class Formulas:
    """Each method gives our text, and DuckDB's."""

    def __init__(self, draw):
        self.draw = draw

    def column(self, family):
        name = self.draw.choice([name for name, each in COLUMNS.items() if each[0] == family])
        cast = {"int": "::bigint", "time": "::timestamp"}.get(family, "")
        return name, f'"{name}"{cast}'

    def literal(self, family):
        draw = self.draw
        if family == "string":
            text = draw.choice(WORDS)
            text = draw.choice([text, text, text[:3], text[-3:], text[:9], text[-9:]])
            return repr(text), "'{}'".format(
                text.replace("'", "''").replace("\0", "' || chr(0) || '")
            ).join("()")
        if family == "time":
            text = str(draw.choice(DAYS + MOMENTS))
            return repr(text), f"timestamp '{text}'"
        choices = {
            "int": SIGNED,
            "float": FLOATS,
            "decimal": [*DIGITS, "0.055"],
            "bool": [True, False],
        }
        text = f"({draw.choice(choices[family])})"
        return text, text + {"int": "::bigint", "float": "::double"}.get(family, "")

    def either(self, family, depth):
        return self.literal(family) if self.draw.random() < 0.5 else self.value(family, depth)

    def value(self, family, depth):
        draw = self.draw
        if family == "bool" and draw.random() < 0.9:
            return self.condition(depth)
        if depth <= 0 or family in ("time", "decimal", "bool") or draw.random() < 0.3:
            return self.column(family)
        (a, x), (b, y) = self.value(family, depth - 1), self.either(family, depth - 1)
        c, z = self.condition(depth - 1)
        forms = [
            (f"coalesce({a}, {b})", f"coalesce({x}, {y})"),
            (f"({a} if {c} else {b})", f"if({z}, {x}, {y})"),
            (f"({b} if {c} else None)", f"if({z}, {y}, null)"),
            (f"max({a}, {b})", f"if({x} >= {y}, {x}, if({x} < {y}, {y}, null))"),
        ]
        if family != "string":
            forms += [(f"({a} {sign} {b})", f"({x} {sign} {y})") for sign in "+-*"]
            forms += [(f"abs({a})", f"abs({x})"), (f"(-{a})", f"(-{x})")]
        if family == "int":
            floor, (text, sql) = (
                f"floor({x} / nullif({y}, 0))::bigint",
                self.value("string", depth - 1),
            )
            forms += [(f"({a} // {b})", floor), (f"({a} % {b})", f"({x} - {y} * {floor})")]
            forms += [(f"len({text})", f"length({sql})"), (f"({a} + {c})", f"({x} + ({z})::int)")]
        if family == "float":
            (i, m), (j, n) = self.value("int", depth - 1), self.either("int", depth - 1)
            money, sql = self.column("decimal")
            forms += [
                (f"({i} / {j})", f"({m} / nullif({n}, 0))"),
                (f"({a} * {money})", f"({x} * {sql}::double)"),
            ]
        return draw.choice(forms)

    def condition(self, depth):
        draw = self.draw
        if depth > 0 and draw.random() < 0.5:
            (a, x), (b, y) = self.value("bool", depth - 1), self.value("bool", depth - 1)
            joined = [("and", "and"), ("or", "or"), ("&", "and"), ("|", "or"), ("==", "=")]
            forms = [(f"({a} {ours} {b})", f"({x} {theirs} {y})") for ours, theirs in joined]
            return draw.choice([*forms, (f"(not {a})", f"(not {x})")])
        family = draw.choice(["int", "float", "decimal", "time", "string", "string"])
        (a, x), (b, y) = self.value(family, depth - 1), self.either(family, depth - 1)
        if family == "decimal" and draw.random() < 0.2:
            b, y = self.column("int")
        sign, negation = draw.choice(["<", "<=", "==", "!=", ">", ">="]), draw.choice(["", "not "])
        members = [self.literal(family) for _ in range(draw.choice([1, 3, 14, 30]))]
        members += [("None", "null")] * (draw.random() < 0.2)
        ours, theirs = (", ".join(each) for each in zip(*members, strict=True))
        forms = [
            *[
                (f"({a} {sign} {b})", f"({x} {sign} {y})"),
                (f"({b} {sign} {a})", f"({y} {sign} {x})"),
            ]
            * 2,
            *[(f"({a} {negation}in [{ours}])", f"({x} {negation}in ({theirs}))")] * 2,
            (f"({a} is {negation}None)", f"({x} is {negation}null)"),
        ]
        if family == "string":
            forms += [(f"{a}.{e}with({b})", f"{e}_with({x}, {y})") for e in ("starts", "ends")] * 2
        return draw.choice(forms)

    def anything(self, depth=3):
        return self.value(
            self.draw.choice(["bool", "bool", "bool", "int", "float", "string"]), depth
        )

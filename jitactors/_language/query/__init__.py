"""Formulas over Arrow columns, as loops that take sixteen rows at a time. It needs pyarrow.

Memory    `block` reads and writes it, and `columns` decodes the layouts that `storage` describes
Values    `numbers`, `strings`, `ticks` for decimals and times, and `sets` for a long `in`
Formulas  `rows` gives them nulls, and `results` stores or adds up their values
The whole `plan` writes the steps, and says how to run them
"""

"""The passes that edit one function of a tiered program, for `counters` and the promoted route.

The first tier    `instrumentation` counts at the function's `sites`, and gives its loops `exits`
A promotion       `weights` writes its `counts` as metadata, and `guesses` tests for usual callees.
                  Where there are too few counts to guess, it adds `watches`
A continuation    `continuations` enters a copy at one loop, with what `escapes` lets it copy
"""

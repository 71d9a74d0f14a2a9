"""Real threads call while the code under them is swapped thousands of times."""

import threading
import time

import pytest

import jitactors

from ...support import EMULATED, forwarder

SWAPS = 60 if EMULATED else 2000
VERSIONS = 8


def spinning(version):
    """It runs for a while, and its answer is wrong if its code or data changes meanwhile."""
    return f"""
    @version = global i64 {version}
    define i64 @f() {{
    entry:
      br label %loop
    loop:
      %i = phi i64 [0, %entry], [%next, %loop]
      %sum = phi i64 [0, %entry], [%total, %loop]
      %step = load volatile i64, ptr @version
      %part = add i64 %step, {version}
      %total = add i64 %sum, %part
      %next = add i64 %i, 1
      %more = icmp ult i64 %next, 20000
      br i1 %more, label %loop, label %done
    done:
      ret i64 %total
    }}
    """


@pytest.mark.long
def test_every_result_is_the_old_or_the_new(tmp_path, quick_switching):
    with jitactors.blocking.open_jit(cache_dir=tmp_path / "cache") as jit:
        module = jit.compile(spinning(0), opt=0)
        importer = jit.compile(forwarder(), imports={"g": module["f"]})
        outer = jit.compile(forwarder(), imports={"g": importer["f"]})
        routes = [module["f"], module["f"].nogil, outer["f"].nogil]
        done, wrong, seen = [0], [], set()

        def call(route):
            while (first := done[0]) < SWAPS:
                result = route()
                allowed = {n // 2 % VERSIONS * 40_000 for n in range(first, done[0] + 2)}
                (seen.add if result in allowed else wrong.append)(result)
                time.sleep(0)  # or three busy threads starve the swaps of a core

        threads = [threading.Thread(target=call, args=[route], daemon=True) for route in routes]
        for thread in threads:
            thread.start()
        most_retired = 0
        for swap in range(1, SWAPS + 1):
            if swap % 2:
                jit.reoptimize(module, opt=2)
            else:
                jit.replace(module, spinning(swap // 2 % VERSIONS), opt=0)
            done[0] = swap
            if swap % 50 == 0:
                most_retired = max(most_retired, jit.statistics().retired_bytes)
        for thread in threads:
            thread.join()
        assert (wrong, len(seen)) == ([], VERSIONS)
        assert most_retired < 50 * jit.statistics().code_bytes  # so they went under load
        assert jit.statistics().retired_bytes == 0


def test_a_callback_may_swap_free_or_close_its_own_caller(tmp_path):
    with jitactors.blocking.open_jit(cache_dir=tmp_path / "cache") as jit:
        wrong = []

        def churn(rounds):
            actions = []
            imports = {"g": jitactors.callback("i64()", lambda: [actions.pop()(), 0][1])}
            for number in range(rounds):
                module = jit.compile(forwarder(plus=1), opt=0, imports=imports)
                function = module["f"]
                actions += [
                    lambda f=function, m=module: (f.close(), m.close(), jit.wait_idle()),
                    lambda m=module: (jit.free_generated_code([m]), jit.reoptimize(m, opt=0)),
                    lambda m=module: jit.reoptimize(m, opt=1),
                    lambda m=module: jit.replace(m, forwarder(plus=2)),
                ]
                call = function.nogil if number % 2 else function
                if (results := [call() for _ in range(4)]) != [1, 2, 2, 2]:
                    wrong.append(results)

        threads = [threading.Thread(target=churn, args=[SWAPS // 40 + 1]) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        statistics = jit.statistics()
        assert (wrong, statistics.code_bytes, statistics.retired_bytes) == ([], 0, 0)

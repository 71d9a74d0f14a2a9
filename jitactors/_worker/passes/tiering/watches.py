"""Go on counting, in optimised code, the targets of indirect calls that the first tier hardly saw.

A small program is optimised at its first use, when its profile may say next to nothing. If such a
call then proves common, the program is built once more, with guesses.
"""

from ...._protocol import profiles
from ...._protocol.glue_keys import PROFILING
from ...ir import instructions
from ...ir.body import Body
from ...ir.index import Index
from .counts import Counts
from .sites import Sites, note_indirect_calls

_ENOUGH_CALLS = 200


def add_routine(index: Index, profile: str) -> str:
    """Return its name. Once any site has been watched enough, it costs a load and a branch."""
    name = index.fresh_name("watch")
    index.add(f"declare void @{PROFILING}watch(ptr, ptr, ptr) nounwind")
    routine = index.add(f"""define available_externally void @{name}(ptr %site, ptr %target) {{
  %enough = load i64, ptr getelementptr (i64, ptr @{profile}, i64 {profiles.HAS_NEW_TARGETS})
  %goes.on = icmp eq i64 %enough, 0
  br i1 %goes.on, label %note, label %done, !prof !{{!"branch_weights", i32 1, i32 2000}}

note:
  call void @{PROFILING}watch(ptr %site, ptr %target, ptr @{profile})
  br label %done

done:
  ret void""")
    index.add_attributes(routine, "alwaysinline nounwind")
    return name


def watch(body: Body, sites: Sites, counts: Counts, profile: str, routine: str) -> None:
    def note(word: int, call: instructions.Instruction) -> str:
        if counts.words[word] >= _ENOUGH_CALLS:
            return ""
        site = f"getelementptr (i64, ptr @{profile}, i64 {word})"
        return f"call void @{routine}(ptr {site}, ptr {call.callee}){call.debug_location}"

    note_indirect_calls(body, sites, note)

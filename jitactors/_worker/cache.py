"""The disk cache: one checksummed file for each build, shared between processes without locks.

An entry appears by rename, so a reader sees all of it or none. Trouble is never an error.

A tiered unit has two more entries: its promotions, and its fullest profile. Promotions reach each
other only through slots. So any of them is right without the others, and two processes that
overwrite each other's entry lose only some speed.
"""

import contextlib
import hashlib
import marshal
import os
import zlib
from collections.abc import Callable
from typing import Any

from .._link import vector_routines
from .._platform import folders
from .._protocol.image import PROMOTED, round_up
from .._protocol.orders import Cached, Compiled, CompileUnit, History, Target
from .._protocol.patterns import pattern
from .._protocol.profiles import Sample

SIZE_LIMIT = 256 << 20

_ENTRY_LIMIT = SIZE_LIMIT // 4
_CHECKSUM_SIZE = 32
_BLOCK = 4096
_OURS = pattern(r"[0-9a-f]{64}\.jit(?:\.[0-9a-f]+)?")  # entries and their temporary files


class Cache:
    """One folder, as one worker uses it."""

    def __init__(self, folder: str, target: Target, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._salt = target.toolchain, target.processor, sorted(vector_routines.lacking())
        self._warn = warn
        self._reported: set[str] = set()  # since the last write that worked
        self._written = SIZE_LIMIT  # since the last trim; so the first write trims

    def key(self, unit: CompileUnit, kind: str = "build") -> str:
        # Version 2 has no back-references, whose use depends on reference counts.
        return hashlib.sha256(marshal.dumps((*self._salt, kind, *unit), 2)).hexdigest() + ".jit"

    def promotions_key(self, unit: CompileUnit) -> str:
        return self.key(unit, "promotions")

    def find(self, key: str) -> Cached | None:
        packed = self.get(key)
        return packed and Cached(*Compiled.unpack(packed))

    def keep(self, key: str, build: Compiled) -> None:
        """Store a build, or add a promotion to the earlier ones.

        Each promotion that stays has a function that no later one has, which bounds their number.
        """
        if build.image.route != PROMOTED:
            self.put(key, build.pack())
            return
        kept, covered = [build], set(build.image.bodies)
        for each in reversed(self._promotions(key)):
            if not covered.issuperset(each.image.bodies):
                kept.append(each)
                covered.update(each.image.bodies)
        self.put(key, [each.pack() for each in reversed(kept)])

    def _promotions(self, key: str) -> list[Compiled]:
        return list(map(Compiled.unpack, self.get(key) or []))

    def recall(self, unit: CompileUnit) -> History:
        promotions = self._promotions(self.promotions_key(unit))
        heat, *_ = (promotions and self.get(self.key(unit, "profile"))) or (0,)
        return History(heat, promotions)

    def exchange_profile(self, unit: CompileUnit, sample: Sample) -> list[tuple[bytes, Any]]:
        """Store a sample if it is the fullest. Otherwise return that one's words and addresses."""
        key = self.key(unit, "profile")
        if (stored := self.get(key)) and stored[0] > sample.heat:
            return [(zlib.decompress(stored[1]), stored[2])]
        self.put(key, (sample.heat, zlib.compress(sample.words, 1), sample.addresses))
        return []

    # Entries

    def _checksum(self, name: str, payload: bytes) -> bytes:
        return hashlib.sha256(name.encode() + payload).digest()

    def _opened(self) -> contextlib.closing[folders.Folder]:
        """Open the folder afresh, so that its permissions are checked at each use."""
        return contextlib.closing(folders.Folder(self._folder))

    def has(self, name: str) -> bool:
        """Whether `get` is likely to find it."""
        return os.path.exists(os.path.join(self._folder, name))

    def get(self, name: str) -> Any:
        """Return an entry's plain values, or None."""
        try:
            with self._opened() as folder:
                data = folder.read(name, _ENTRY_LIMIT)
        except FileNotFoundError:
            return None
        except OSError as error:
            self._report(f"cannot read from the cache in {self._folder}: {error.strerror}")
            return None
        checksum, payload = data[:_CHECKSUM_SIZE], data[_CHECKSUM_SIZE:]
        if checksum != self._checksum(name, payload):
            self._report(f"ignored a damaged entry of the cache in {self._folder}")
            return None
        return marshal.loads(payload)

    def put(self, name: str, packed: Any) -> None:
        payload = marshal.dumps(packed)
        if _CHECKSUM_SIZE + len(payload) > _ENTRY_LIMIT:
            return
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with self._opened() as folder:
                _write(folder, name, self._checksum(name, payload) + payload)
                self._written += len(payload) + _BLOCK
                if self._written > SIZE_LIMIT // 16:
                    self._written = 0
                    _trim(folder)
            self._reported.clear()
        except OSError as error:
            self._report(f"cannot write to the cache in {self._folder}: {error.strerror}")

    def _report(self, trouble: str) -> None:
        """Warn once of each trouble, so that a full disk does not warn at every compile."""
        if trouble not in self._reported:
            self._reported.add(trouble)
            self._warn(trouble)


def _write(folder: folders.Folder, name: str, data: bytes) -> None:
    temporary = f"{name}.{os.urandom(8).hex()}"
    try:
        folder.create(temporary, data)
        folder.rename(temporary, name)
    except OSError:
        with contextlib.suppress(OSError):
            folder.remove(temporary)
        raise


def _trim(folder: folders.Folder) -> None:
    """Remove the least recently used entries, until the rest fit."""
    entries = []
    for entry in folder.entries():
        with contextlib.suppress(FileNotFoundError):  # another process is trimming too
            if _OURS.fullmatch(entry.name) and not entry.is_dir(follow_symlinks=False):
                status = entry.stat(follow_symlinks=False)
                entries.append((status.st_mtime, round_up(status.st_size, _BLOCK), entry.name))
    room = SIZE_LIMIT * 3 // 4  # the rest is for what is written before the next trim
    for _, size, name in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with contextlib.suppress(FileNotFoundError):
                folder.remove(name)

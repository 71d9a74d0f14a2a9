"""A build that can be stored or sent, with the source to rebuild it from.

docs/artifacts.md describes the format. Every later release must open what this one writes.
"""

import json
import marshal
import operator
import struct
from typing import Any

import attrs

from .._errors import InvalidArgument, SignatureError
from .._link import vector_routines
from .._platform.host import HOST
from .._protocol.orders import Compiled, CompileUnit, Surroundings, Target
from .._runtime.loading.spec import ModuleSpec
from . import options

_MAGIC = b"JITACTOR"
_VERSION = 1
_PREFIX = struct.Struct("<8sII")  # magic, format version, length of the JSON header
_CHECKSUM_SIZE = 32


@attrs.frozen(repr=False)
class Artifact:
    """What `Jit.build` returns and `Jit.load` takes. It pickles, and is trusted as code."""

    _spec: ModuleSpec
    _not_builtin: tuple[str, ...]
    _toolchain: str
    _processor: str
    _image: bytes

    def to_bytes(self) -> bytes:
        """Encode it in a versioned, checksummed format that later releases also read."""
        spec = self._spec
        blobs = [
            each.encode("utf-8", "surrogatepass") if isinstance(each, str) else each
            for each in spec.sources
        ]
        header = {
            "sources": [
                {"size": len(blob), "text": isinstance(source, str)}
                for blob, source in zip(blobs, spec.sources, strict=True)
            ],
            "labels": spec.labels,
            "opt": spec.opt,
            "signatures": dict(spec.signatures),
            "libraries": spec.libraries,
            "name": spec.name,
            "not_builtin": self._not_builtin,
            "toolchain": self._toolchain,
            "processor": self._processor,
        }
        encoded = json.dumps(header).encode()
        prefix = _PREFIX.pack(_MAGIC, _VERSION, len(encoded))
        body = b"".join([prefix, encoded, *blobs, self._image])
        return body + _checksum(body)

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> "Artifact":
        """Decode what `to_bytes` made, or raise a JitError that is also a ValueError."""
        data = bytes(memoryview(data))
        if not data.startswith(_MAGIC):
            raise InvalidArgument("these bytes are not a jitactors artifact")
        body, checksum = data[:-_CHECKSUM_SIZE], data[-_CHECKSUM_SIZE:]
        if len(body) < _PREFIX.size or _checksum(body) != checksum:
            raise InvalidArgument("the artifact is damaged or truncated: its checksum is wrong")
        _, version, size = _PREFIX.unpack_from(body)
        if version != _VERSION:
            raise InvalidArgument(
                f"the artifact has format {version}; this release reads format {_VERSION}"
            )
        try:
            end = _PREFIX.size + size
            return _decode(json.loads(body[_PREFIX.size : end]), body, end)
        except (ValueError, TypeError, KeyError, SignatureError) as error:
            raise InvalidArgument(f"the artifact's header is malformed: {error!r}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        # Not the bound method, whose code cloudpickle would copy. This names only what is public.
        return operator.methodcaller("from_bytes", self.to_bytes()), (Artifact,)

    def __repr__(self) -> str:
        name = f" {self._spec.name!r}" if self._spec.name else ""
        cpu = self._processor.partition(" ")[0]
        return f"<jitactors.Artifact{name}, opt={self._spec.opt!r}, for {cpu}>"


def _checksum(body: bytes) -> bytes:
    import hashlib  # it loads OpenSSL, which most programs need not wait for

    return hashlib.sha256(body).digest()


def _decode(header: dict[str, Any], body: bytes, offset: int) -> Artifact:
    sources: list[str | bytes] = []
    for each in header["sources"]:
        blob = body[offset : offset + each["size"]]
        sources.append(blob.decode("utf-8", "surrogatepass") if each["text"] else blob)
        offset += each["size"]
    spec = ModuleSpec(
        tuple(sources),
        tuple(header["labels"]),
        options.check_opt(header["opt"]),
        options.check_signatures(header["signatures"]),
        options.check_libraries(header["libraries"]),
        options.check_name(header["name"]),
    )
    not_builtin = tuple(header["not_builtin"])
    return Artifact(spec, not_builtin, header["toolchain"], header["processor"], body[offset:])


def make(spec: ModuleSpec, unit: CompileUnit, target: Target, compiled: Compiled) -> Artifact:
    image = marshal.dumps(compiled.pack(), 2)  # later versions' bytes depend on reference counts
    return Artifact(spec, unit.not_builtin, target.toolchain, target.processor, image)


def usable_build(artifact: Artifact, around: Surroundings, target: Target) -> Compiled | None:
    """The artifact's machine code, unless it must be rebuilt to be right here."""
    if (artifact._toolchain, Surroundings(artifact._not_builtin)) != (target.toolchain, around):
        return None
    if artifact._processor != target.processor and artifact._processor not in HOST.baselines:
        return None
    compiled = Compiled.unpack(marshal.loads(artifact._image))
    if any(name in vector_routines.lacking() for name, _ in compiled.image.externals):
        return None
    return compiled if target.host_features.issuperset(compiled.interface.features) else None

"""The GDB JIT interface, which LLDB reads too: a list of symbol files, and a function to break on.

A debugger finds both by name in a loaded file. So a tiny shared library is made to hold them.
"""

import ctypes
import functools
import struct
import threading
from collections.abc import Sequence

from .._platform import fork, libraries
from .._platform.host import HOST
from .._protocol.image import Image
from . import code_map, elf_writer

_FUNCTION, _DESCRIPTOR = "__jit_debug_register_code", "__jit_debug_descriptor"
_REGISTER, _UNREGISTER = 1, 2

_lock = threading.RLock()
_is_changing = False
_changes: list[tuple[int, "SymbolFile"]] = []


class _Descriptor(ctypes.Structure):
    """A struct jit_descriptor."""

    _fields_ = (
        ("version", ctypes.c_uint32),
        ("action", ctypes.c_uint32),
        ("relevant", ctypes.c_size_t),
        ("first", ctypes.c_size_t),
    )


class _Node(ctypes.Structure):
    """A struct jit_code_entry."""

    _fields_ = (
        ("next", ctypes.c_size_t),
        ("previous", ctypes.c_size_t),
        ("file", ctypes.c_char_p),
        ("size", ctypes.c_uint64),
    )


class SymbolFile:
    """A file in the debugger's list, until it is removed."""

    def __init__(self, file: bytes) -> None:
        self.node = _Node(0, 0, file, len(file))
        _change(_REGISTER, self)

    def remove(self) -> None:
        _change(_UNREGISTER, self)


def register(image: Image, bases: Sequence[int]) -> list[SymbolFile]:
    """Show an image to debuggers, once its code has been written."""
    files = [
        elf_writer.with_addresses(obj, {n: bases[base] + at for n, (base, at) in places.items()})
        for obj, places in image.objects
    ]
    return list(map(SymbolFile, files or [symbol_file(bases[0])]))


def symbol_file(address: int) -> bytes:
    """Make one for the loaded image at this address, from its trailer."""
    code = code_map.find(address)
    assert code
    tables = {code.start + at: code.table(at) for at in code.description.frames}
    return elf_writer.symbol_file(code.start, code.size, code.description.functions, tables)


@functools.cache
def _interface() -> tuple[_Descriptor, int]:
    library = libraries.PROCESS  # Python has the pair from 3.15, and gdb then reads only its list
    if not all(libraries.find_symbol(library, each) for each in (_FUNCTION, _DESCRIPTOR)):
        version = struct.pack("I20x", 1)
        file = elf_writer.shared_library(_FUNCTION, HOST.thread_pointer, _DESCRIPTOR, version)
        library = libraries.open_from_memory(file)
    descriptor = _Descriptor.from_address(libraries.find_symbol(library, _DESCRIPTOR))
    return descriptor, libraries.find_symbol(library, _FUNCTION)


def _change(action: int, entry: SymbolFile) -> None:
    """Change the list, and tell the debugger.

    The lock keeps other threads out, but a finalizer may free code on this thread, halfway through
    a change. It then only queues its own change, which the interrupted call makes next.
    """
    global _is_changing
    with _lock:
        descriptor, function = _interface()
        _changes.append((action, entry))
        if _is_changing:
            return
        try:
            _is_changing = True
            while _changes:
                descriptor.action, changed = _changes.pop(0)
                descriptor.relevant = ctypes.addressof(changed.node)
                (_link if descriptor.action == _REGISTER else _unlink)(descriptor, changed.node)
                ctypes.PYFUNCTYPE(None)(function)()
        finally:
            _is_changing = False


def _link(descriptor: _Descriptor, node: _Node) -> None:
    node.next, descriptor.first = descriptor.first, ctypes.addressof(node)
    if node.next:
        _Node.from_address(node.next).previous = descriptor.first


def _unlink(descriptor: _Descriptor, node: _Node) -> None:
    if node.next:
        _Node.from_address(node.next).previous = node.previous
    if node.previous:
        _Node.from_address(node.previous).next = node.next
    else:
        descriptor.first = node.next


def _reset_in_child() -> None:
    global _lock, _is_changing
    _lock, _is_changing = threading.RLock(), False


fork.on_fork(after_in_child=_reset_in_child)

"""The functions of kernel32, with their types."""

import ctypes
import sys

assert sys.platform == "win32"

_word, _dword, _pointer = ctypes.c_size_t, ctypes.c_uint32, ctypes.c_void_p

kernel = ctypes.WinDLL("kernel32", use_last_error=True)
for _name, _result, _arguments in (
    ("VirtualAlloc", _word, (_word, _word, _dword, _dword)),
    ("VirtualFree", _dword, (_word, _word, _dword)),
    ("VirtualProtect", _dword, (_word, _word, _dword, _pointer)),
    ("FlushInstructionCache", _dword, (_word, _word, _word)),
    ("GetProcAddress", _word, (_word, ctypes.c_char_p)),
    ("FlsAlloc", ctypes.c_int32, (_word,)),
    ("FlsSetValue", _dword, (_dword, _word)),
    ("CreateJobObjectW", _word, (_word, _word)),
    ("SetInformationJobObject", _dword, (_word, _dword, _pointer, _dword)),
    ("AssignProcessToJobObject", _dword, (_word, _word)),
    ("CloseHandle", _dword, (_word,)),
    ("SetPriorityClass", _dword, (_word, _dword)),
    ("K32GetProcessMemoryInfo", _dword, (_word, _pointer, _dword)),
):
    getattr(kernel, _name).restype, getattr(kernel, _name).argtypes = _result, _arguments

THIS_PROCESS = 2**64 - 1


def checked(result: int) -> int:
    """Return a call's result, or raise OSError for 0."""
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result

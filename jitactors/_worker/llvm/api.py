"""The C functions of llvmlite's library, which are private to llvmlite.

Its Python package takes longer to import than all the rest of a worker's start, and for a tiny
module its wrappers cost as much as LLVM does.
"""

import ctypes
import os
from typing import Any

import llvmlite
from llvmlite.utils import get_library_name

VERSION: str = llvmlite.__version__

# Its calls release the GIL, so that a watchdog thread can run.
_library = ctypes.CDLL(os.path.join(llvmlite.__path__[0], "binding", get_library_name()))

Text = ctypes.c_char_p
_Pointer, _Int, _Size = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t
_Out = ctypes.POINTER(Text)


def _entry(name: str, result: Any, *arguments: Any) -> Any:
    try:
        function = _library["LLVMPY_" + name]
    except AttributeError:
        raise SystemExit(
            f"llvmlite {VERSION} has no LLVMPY_{name}, which jitactors calls; "
            "install a release from 0.46 to 0.50"
        ) from None
    function.restype, function.argtypes = result, arguments
    return function


def take(out: Text) -> str:
    """Read and free a string that LLVM made. Only comments and messages can hold stray bytes."""
    if not out:
        return ""
    text = out.value or b""
    _dispose_string(out)
    return text.decode(errors="replace")


def text_from(function: Any, *arguments: Any) -> str:
    function(*arguments, out := Text())
    return take(out)


_dispose_string = _entry("DisposeString", None, Text)
LLVM_RELEASE = tuple(_entry("GetVersionInfo", ctypes.c_uint)().to_bytes(3))
set_option = _entry("SetCommandLine", None, Text, Text)

# Targets
INITIALISERS = [_entry(f"InitializeNative{e}", None) for e in ("Target", "AsmPrinter", "AsmParser")]
process_triple = _entry("GetProcessTriple", None, _Out)
host_cpu = _entry("GetHostCPUName", None, _Out)
host_features = _entry("GetHostCPUFeatures", _Int, _Out)
find_target = _entry("GetTargetFromTriple", _Pointer, Text, _Out)
# target, triple, CPU, features, level, relocation model, code model, two switches, ABI
create_machine = _entry(
    "CreateTargetMachine", _Pointer, _Pointer, Text, Text, Text, _Int, Text, Text, _Int, _Int, Text
)
dispose_machine = _entry("DisposeTargetMachine", None, _Pointer)
create_layout = _entry("CreateTargetMachineData", _Pointer, _Pointer)
print_layout = _entry("CopyStringRepOfTargetData", None, _Pointer, _Out)

# Modules
create_context = _entry("ContextCreate", _Pointer)
dispose_context = _entry("ContextDispose", None, _Pointer)
parse_text = _entry("ParseAssembly", _Pointer, _Pointer, Text, _Out)
parse_bitcode = _entry("ParseBitcode", _Pointer, _Pointer, Text, _Size, _Out)
verify = _entry("VerifyModule", ctypes.c_bool, _Pointer, _Out)
link = _entry("LinkModules", _Int, _Pointer, _Pointer, _Out)
print_module = _entry("PrintModuleToString", None, _Pointer, _Out)
set_triple = _entry("SetTarget", None, _Pointer, Text)
set_layout = _entry("SetDataLayout", None, _Pointer, Text)
dispose_module = _entry("DisposeModule", None, _Pointer)
emit = _entry("TargetMachineEmitToMemory", _Pointer, _Pointer, _Pointer, _Int, _Out)
buffer_start = _entry("GetBufferStart", _Pointer, _Pointer)
buffer_size = _entry("GetBufferSize", _Size, _Pointer)
dispose_buffer = _entry("DisposeMemoryBuffer", None, _Pointer)

# Functions and variables
FUNCTION_ITERATOR, VARIABLE_ITERATOR = (
    (
        _entry(f"Module{kind}Iter", _Pointer, _Pointer),
        _entry(f"{kind}IterNext", _Pointer, _Pointer),
        _entry(f"Dispose{kind}Iter", None, _Pointer),
    )
    for kind in ("Functions", "Globals")
)
find_variable = _entry("GetNamedGlobalVariable", _Pointer, _Pointer, Text)
get_name = _entry("GetValueName", Text, _Pointer)
set_name = _entry("SetValueName", None, _Pointer, Text)
get_linkage = _entry("GetLinkage", _Int, _Pointer)
set_linkage = _entry("SetLinkage", None, _Pointer, _Int)
get_visibility = _entry("GetVisibility", _Int, _Pointer)
set_visibility = _entry("SetVisibility", None, _Pointer, _Int)
is_declaration = _entry("IsDeclaration", _Int, _Pointer)
value_type = _entry("GlobalGetValueType", _Pointer, _Pointer)
print_type = _entry("PrintType", _Pointer, _Pointer)
HIDDEN = 1
LINKAGES = {
    "external": 0,
    "available_externally": 1,
    "linkonce": 2,
    "linkonce_odr": 3,
    "weak": 5,
    "weak_odr": 6,
    "appending": 7,
    "internal": 8,
    "private": 9,
    "extern_weak": 12,
    "common": 14,
}

# Passes
create_tuning = _entry("CreatePipelineTuningOptions", _Pointer)
set_slp_vectorization = _entry("PTOSetSLPVectorization", None, _Pointer, ctypes.c_bool)
dispose_tuning = _entry("DisposePipelineTuningOptions", None, _Pointer)
create_builder = _entry("CreatePassBuilder", _Pointer, _Pointer, _Pointer)
dispose_builder = _entry("DisposePassBuilder", None, _Pointer)
# The last argument is a level for size. From 0.48 there is none, and a spare one does no harm.
default_passes = _entry("buildPerModuleDefaultPipeline", _Pointer, _Pointer, _Int, _Int)
create_passes = _entry("CreateNewModulePassManager", _Pointer)
add_always_inliner = _entry("module_AddAlwaysInlinerPass", None, _Pointer)
add_strip_symbols = _entry("module_AddStripSymbolsPass", None, _Pointer)
run_passes = _entry("RunNewModulePassManager", None, _Pointer, _Pointer, _Pointer)
dispose_passes = _entry("DisposeNewModulePassManger", None, _Pointer)  # so spelt

"""Routines that code generation calls unasked, and that this machine's libgcc may lack."""

from collections.abc import Mapping

from ..._platform.host import HOST
from ..._protocol.patterns import pattern

_WIDE_FLOATS = {"sf": "float", "df": "double", "xf": "x86_fp80", "tf": "fp128"}
_NARROWING = pattern(r"__trunc([sdxt]f)([bh]f)2")
_WIDENING = pattern(r"__extendhf([sdxt]f)2")

# Both take a float's %bits, and round to the nearest even.
_TO_BFLOAT = """
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %bias = add i32 %odd, 32767
  %sum = add i32 %bits, %bias
  %rounded = lshr i32 %sum, 16
  %quiet = or i32 %high, 64
  %chosen = select i1 %nan, i32 %quiet, i32 %rounded"""
_TO_HALF = """
  %size = and i32 %bits, u0x7FFFFFFF
  %high = lshr i32 %size, 13
  %odd = and i32 %high, 1
  %rebiased = sub i32 %size, u0x37FFF001 ; with just under half a unit added
  %sum = add i32 %rebiased, %odd
  %normal = lshr i32 %sum, 13
  %float.size = bitcast i32 %size to float
  %shifted = fadd float %float.size, 0.5 ; whose last bit is worth the smallest half
  %shifted.bits = bitcast float %shifted to i32
  %subnormal = sub i32 %shifted.bits, u0x3F000000
  %is.small = icmp ult i32 %size, u0x38800000
  %finite = select i1 %is.small, i32 %subnormal, i32 %normal
  %is.large = icmp uge i32 %size, u0x47800000
  %number = select i1 %is.large, i32 u0x7C00, i32 %finite
  %payload = and i32 %high, 511
  %quiet = or i32 %payload, u0x7E00
  %magnitude = select i1 %nan, i32 %quiet, i32 %number
  %top = lshr i32 %bits, 16
  %sign = and i32 %top, u0x8000
  %chosen = or i32 %magnitude, %sign"""
_FROM_HALF = """
  %short = bitcast half %x to i16
  %bits = zext i16 %short to i32
  %size = and i32 %bits, u0x7FFF
  %moved = shl i32 %size, 13
  %is.special = icmp uge i32 %size, u0x7C00
  %bias = select i1 %is.special, i32 u0x70000000, i32 u0x38000000
  %normal = add i32 %moved, %bias
  %units = uitofp i32 %size to float
  %scaled = fmul float %units, 0x3E70000000000000
  %subnormal = bitcast float %scaled to i32
  %is.small = icmp ult i32 %size, u0x400
  %magnitude = select i1 %is.small, i32 %subnormal, i32 %normal
  %sign = and i32 %bits, u0x8000
  %top = shl i32 %sign, 16
  %signed = or i32 %magnitude, %top
  %single = bitcast i32 %signed to float"""


def helper(name: str, features: Mapping[str, bool]) -> str | None:
    """Its IR, if we have it."""
    if found := _NARROWING.fullmatch(name):
        return _narrowing(name, _WIDE_FLOATS[found[1]], "bfloat" if found[2] == "bf" else "half")
    if found := _WIDENING.fullmatch(name):
        wide = _WIDE_FLOATS[found[1]]
        return f"""define {wide} @{name}(half %x) nounwind {{{_FROM_HALF}
          %result = {"bitcast" if wide == "float" else "fpext"} float %single to {wide}
          ret {wide} %result
        }}"""
    return HOST.helper(name, features)


def _narrowing(name: str, wide: str, kind: str) -> str:
    # Narrow to float with rounding to odd, so that rounding again to even is still exact.
    if wide == "float":
        narrow = "%bits = bitcast float %x to i32"
    else:
        narrow = f"""%near = fptrunc {wide} %x to float
          %back = fpext float %near to {wide}
          %inexact = fcmp one {wide} %back, %x
          %back.size = call {wide} @llvm.fabs({wide} %back)
          %x.size = call {wide} @llvm.fabs({wide} %x)
          %overshot = fcmp ogt {wide} %back.size, %x.size
          %near.bits = bitcast float %near to i32
          %step = zext i1 %overshot to i32
          %toward.zero = sub i32 %near.bits, %step
          %sticky = zext i1 %inexact to i32
          %bits = or i32 %toward.zero, %sticky"""
    return f"""define {kind} @{name}({wide} %x) nounwind {{
      {narrow}
      %nan = fcmp uno {wide} %x, %x
      {_TO_BFLOAT if kind == "bfloat" else _TO_HALF}
      %short = trunc i32 %chosen to i16
      %result = bitcast i16 %short to {kind}
      ret {kind} %result
    }}"""

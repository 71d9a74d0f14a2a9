; UNIT: {"not_builtin": ("hypotf",)}
; SYSTEM: Windows
; APPLIES: no
declare float @hypotf(float, float)
define float @f(float %x) { %y = call float @hypotf(float %x, float %x)  ret float %y }

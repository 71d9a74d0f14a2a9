; SYSTEM: Windows
; RULES OUT: direct
; HAS: define internal float @hypotf
; HAS: define internal float @jitactors.runtime.library.hypotf
; HAS: call float @_hypotf
declare float @hypotf(float, float)
declare float @jitactors.runtime.library.hypotf(float, float)
define float @f(float %x) {
  %y = call float @hypotf(float %x, float %x)
  %z = call float @jitactors.runtime.library.hypotf(float %x, float %y)
  ret float %z
}

; They take no room in an image.
; HAS: @zeros
@zeros = global [3000000000 x i8] zeroinitializer

; Values are 63-bit integers and functions. Only 0 is false. / and % round towards zero.

; A function may call one that is defined later.
(define (even? n) (if (= n 0) 1 (odd? (- n 1))))
(define (odd? n) (if (= n 0) 0 (even? (- n 1))))
(print (even? 1000))

; Callers follow a redefinition.
(define (rate) 2)
(define (price amount) (* amount (rate)))
(print (price 10))
(define (rate) 3)
(print (price 10))

; Globals, locals and loops.
(define total 0)
(define (add-up-to n)
  (let ((i 0))
    (while (< i n)
      (set! i (+ i 1))
      (set! total (+ total i)))))
(add-up-to 100)
(print total)

; A closure has its own copy of the variables that it captures.
(define (make-counter step)
  (let ((count 0))
    (lambda () (set! count (+ count step)))))
(define next (make-counter 5))
(next)
(print (next))

(define (twice f x) (f (f x)))
(print (twice price 1))

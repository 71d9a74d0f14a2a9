"""The one reader of IR text. Everything takes linear time.

Only `lexer` knows about strings and comments. It escapes every character within a string that could
mean something outside one, so a plain search of *escaped* text can never match inside a string or a
quoted name. `index` splits what LLVM prints into top-level entities, with their text escaped.
`types` and `constants` read the pieces of a line.
"""

"""The back end for macOS. It makes only POSIX calls, so it can be tested on Linux."""

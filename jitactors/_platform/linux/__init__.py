"""The back end for Linux with glibc. It builds on the one for POSIX."""

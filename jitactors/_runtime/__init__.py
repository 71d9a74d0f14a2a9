"""What runs in the application, apart from the actors. All of it is synchronous.

Imports point down this list:

    handles     Module and Namespace, which users hold
    linking/    check a build against its imports, and make a program of it
    namespace/  entries, proposals, the table of names
    lifetime/   modules, leases, programs, constructors and destructors
    calls/      Function, glue, arguments, callbacks, signal handlers
    guards/     frames, traps, backtraces, foreign exceptions
    loading/    specs, exports, the one loader, builds, stubs and slots, profiles
    doorbell    how generated code wakes Python
"""

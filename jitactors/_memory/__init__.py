"""Executable memory: free space (policy) apart from the arena (mappings)."""

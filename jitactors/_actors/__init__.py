"""The actors: trio tasks with private state, which talk through channels."""

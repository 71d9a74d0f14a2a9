"""The rule for trusting `cache_dir`: whoever can write to it can run code in the application."""

import os
import stat


def distrust(status: os.stat_result) -> str | None:
    """Why this folder or entry must not be used, if it must not."""
    if status.st_uid not in (os.geteuid(), 0):
        return f"it belongs to another user (uid {status.st_uid})"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return f"other users can write to it (mode {stat.S_IMODE(status.st_mode):o})"
    return None

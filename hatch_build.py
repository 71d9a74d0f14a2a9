"""Translate the glue's routines as the package is built, so that no first result waits for that."""

import subprocess
import sys

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TRANSLATE = "from jitactors._worker.glue import translated as t; list(map(t.ir_of, t.FILES))"


class TranslateRoutines(BuildHookInterface):
    def initialize(self, version, build_data):
        subprocess.run([sys.executable, "-B", "-c", TRANSLATE], cwd=self.root, check=True)

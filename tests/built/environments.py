"""A new virtual environment, isolated from the checkout."""

import os
import subprocess
import sys

from set_up import SCRIPTS, UV_ENVIRONMENT

UV = UV_ENVIRONMENT / SCRIPTS / "uv"


class Environment:
    def __init__(self, directory, python=sys.executable):
        self.directory = directory
        self.run(UV, "venv", "--quiet", "--seed", "--python", python, directory)

    def install_with_uv(self, *arguments):
        self.run(
            UV, "pip", "install", "--quiet", "--python", self.directory, *arguments
        )

    def install_with_pip(self, *arguments):
        self.run("python", "-m", "pip", "install", "--quiet", *arguments)

    def list_packages(self):
        return set(
            self.run(UV, "pip", "freeze", "--python", self.directory).split("\n")
        )

    def run(self, program, *arguments, cwd=None):
        """Return the output of one of the environment's programs, or of a path."""
        if isinstance(program, str):
            program = self.directory / SCRIPTS / program
        variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        return subprocess.check_output(
            [program, *map(str, arguments)],
            cwd=cwd or self.directory.parent,
            env=variables,
            text=True,
        )

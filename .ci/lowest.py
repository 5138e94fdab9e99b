"""Print pip constraints that pin each dependency, and pytest, to the lowest version declared."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
for text in (*project["dependencies"], *project["optional-dependencies"]["test"]):
    requirement = Requirement(text)
    for specifier in requirement.specifier:
        if specifier.operator == ">=":
            print(f"{requirement.name}=={specifier.version}")

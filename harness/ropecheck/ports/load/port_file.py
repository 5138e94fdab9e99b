"""Lets a process that a port has spawned import the port's file.

A `multiprocessing.Pool` sends a function by the name of its module, and a port's file has this
one's. Importing it here loads that file, which then takes this module's place.
"""

import os
from pathlib import Path

from ropecheck.ports.load.python_import import FILE_VARIABLE, import_file

if FILE_VARIABLE in os.environ:
    import_file(Path(os.environ[FILE_VARIABLE]))

"""One module for each command, named after it. The module is imported only when it is needed."""

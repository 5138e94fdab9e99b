"""A matrix for the terminal, and as Markdown, JUnit and HTML."""

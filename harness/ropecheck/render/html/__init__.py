"""A report as one HTML file that needs no network."""

from ropecheck.render.html.page import render_html

__all__ = ["render_html"]

"""Renderers. They read finished values and compute no result."""

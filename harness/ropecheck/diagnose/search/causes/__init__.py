"""The causes that a diagnosis knows, each with its finding and its effect on a behaviour."""

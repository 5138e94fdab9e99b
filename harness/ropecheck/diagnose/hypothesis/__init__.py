"""What a port may be doing, stated precisely enough to predict its outputs. All steps use it."""

"""Step 4: testing each cause on outputs that it was not fitted to."""

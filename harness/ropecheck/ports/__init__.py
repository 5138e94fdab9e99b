"""Running ports. Runners produce outputs; they never see the expected ones, and judge nothing."""

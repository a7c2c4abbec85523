"""Import an OpenClaw state directory: read it into an `ImportPlan`, then merge that into the home."""

"""The search: propose a route, build, check and time it, and store the trial."""

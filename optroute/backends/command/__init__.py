"""Any compiler, through the commands of a study file."""

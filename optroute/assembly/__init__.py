"""From settings to a plan: the backend, its devices, the workload and the accuracy gate, wired together."""

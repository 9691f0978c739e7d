"""Running a job in a process of its own, and deciding who holds the device."""

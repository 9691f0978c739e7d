"""A study on disk: its folder, its database and its builds."""

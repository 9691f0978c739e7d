"""A delivered model in the form that a server loads. Each server has a folder."""

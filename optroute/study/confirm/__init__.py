"""The confirmation: time the finalists afresh against the default, and deliver the winner with its record."""

"""The accuracy gate and its rules."""

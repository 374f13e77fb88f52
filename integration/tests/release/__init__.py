"""Checks that what each earlier release shipped still works with the current binary."""

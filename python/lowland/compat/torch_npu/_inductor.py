"""Inductor learns of the device when it is imported, so this import has nothing left to do."""

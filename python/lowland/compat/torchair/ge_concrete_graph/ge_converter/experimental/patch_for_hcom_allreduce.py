"""Importing this makes torchair keep collectives inside a graph. They need no patch here."""

"""Errors, files and who owns them, fingerprints, schemas, and the model hub."""

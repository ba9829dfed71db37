"""Turning users' footage into datasets and benchmark cases."""

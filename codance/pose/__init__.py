"""Keypoints: the type, its files and its drawing."""

"""The frozen backbone, the parts that train, and their files."""

"""Groups made from solo clips, which alone say little of groups and nothing of bystanders."""

from codance.data.compose.groups import compose_groups

__all__ = ["compose_groups"]

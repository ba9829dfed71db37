"""What each subject dances."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a job's options are read before anything heavy is imported
    from codance.pose.motion import Motion


@dataclass(frozen=True)
class Role:
    """What one subject does, where that is not simply the lead dancer's part."""

    dancer: int | None = None  # as `codance poses --preview` numbers them: `person_id` + 1
    motion: "Motion | None" = None  # in place of the main one
    mirror: bool = False
    delay: float = 0  # seconds

"""A prompt that says how many subjects dance."""

NUMBERS = ("One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine", "Ten")


def counting_prompt(count: int, singular: str = "person", plural: str = "people", verb: str = "dancing") -> str:
    """Write a prompt such as "Two people are dancing". Counts above ten are in digits."""
    number = NUMBERS[count - 1] if 1 <= count <= len(NUMBERS) else str(count)
    return f"{number} {singular} is {verb}" if count == 1 else f"{number} {plural} are {verb}"

"""Users' names as they are shown in lines of text."""


def printable(name: str) -> str:
    """With escapes for whatever could break a line, reorder it or command a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


def printable_lines(text: str) -> str:
    """For text that has names in it already. Its line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))

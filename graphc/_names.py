"""Users' names as they are shown in lines of text."""


def printable(name: str) -> str:
    """With escapes for whatever could break a line, reorder it or command a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)

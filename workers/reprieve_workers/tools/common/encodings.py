"""Says when a file is not UTF-8. It never guesses what the file is instead."""

import codecs

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = {
    "UTF-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "UTF-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def other_encoding(path: str, start: bytes) -> str | None:
    """What to tell the caller, if a byte order mark labels the file as something else."""
    for name, marks in _MARKS.items():
        if start.startswith(marks):
            return f"{path} is {name}, by its byte order mark: convert it with `iconv -f {name} -t UTF-8`"
    return None


def first_bad_byte(content: bytes) -> int | None:
    try:
        content.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None

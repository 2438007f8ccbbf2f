"""Turns the text that was sent to a job into the keys that a person would press."""

import re

ENTER, END_OF_INPUT = "\r", "\x04"

# JSON has no \x03, so a model often sends a control key's name, or its escape with the backslash intact.
_NAMED = re.compile(r"(?:\^|c-|ctrl[-+ ]|control[-+ ])([a-z\[\\])", re.IGNORECASE | re.ASCII)
_ESCAPED = re.compile(r"\\(?:x|u00)([01][0-9a-fA-F]|7[fF])|\\0([0-3][0-7])|\\e(?=\[)")
_ARROW = re.compile(r"\x1b\[(?=[A-DFH])")
_ONLY_CONTROL_KEYS = re.compile(r"(?:\x1b[\[O][\d;]*[A-Z~]|[\x00-\x09\x0b\x0c\x0e-\x1f\x7f])++")
_LONGEST_SPELLED_OUT = 2**16


def keys_for(text: str, application_arrows: bool = False) -> str:
    """Only a whole message is taken for a key's name, so code such as `print("\\x03")` stays as it is."""
    line = text.removesuffix("\n")
    ending = text[len(line) :]
    if named := _NAMED.fullmatch(line):
        line = chr(ord(named[1]) & 0x1F)
    elif _ESCAPED.match(line) and len(line) <= _LONGEST_SPELLED_OUT:
        line = _ESCAPED.sub(lambda key: chr(int(key[1], 16) if key[1] else int(key[2] or "33", 8)), line)
    if _ONLY_CONTROL_KEYS.fullmatch(line):
        ending = ""  # Senders add a newline by default, and nobody presses Enter after Ctrl-C.
    if application_arrows:
        line = _ARROW.sub("\x1bO", line)
    return (line + ending).replace("\r\n", ENTER).replace("\n", ENTER)

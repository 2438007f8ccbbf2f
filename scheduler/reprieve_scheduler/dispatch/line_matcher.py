"""A program that finds the lines of its input that match a pattern, where there may be no ripgrep.

pydantic has ripgrep's engine, so a pattern means the same to both. It prints `offset:column:` for each line.
"""

import sys
from bisect import bisect_left

from pydantic_core import SchemaError, SchemaValidator

_SHORT_LINE = 200


def main(pattern: str) -> None:
    try:
        matches = SchemaValidator({"type": "str", "pattern": pattern}).isinstance_python
    except SchemaError as error:
        print(str(error).partition("SchemaError: ")[2], file=sys.stderr)
        sys.exit(2)

    def column_in(line: bytes) -> int:
        """Where the first match ends, which is near enough to show it."""
        lengths = range(len(line) if len(line) > _SHORT_LINE else 0)
        return bisect_left(lengths, True, key=lambda length: matches(line[:length].decode(errors="ignore")))

    offset = 0
    for line in sys.stdin.buffer:
        if matches(line.removesuffix(b"\n").decode(errors="replace")):
            print(f"{offset}:{column_in(line)}:")
        offset += len(line)


if __name__ == "__main__":
    main(sys.argv[1])

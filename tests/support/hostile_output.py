"""Seeded output and saved shell states that are made to be costly to read."""

_NUMBERS = ["", "0", "1", "2", "40", "120", "9999", "2;39", "?7", "?1049", "4", "1;" * 500 + "1"]
_TEXTS = [
    "a",
    " ",
    "é",
    "中",
    "\u0301",
    "e\u0301",
    "\u200d",
    "\ufffd",
    "\r",
    "\n",
    "\r\n",
    "\t",
    "\b",
    "\0",
    "5%",
]
_OTHERS = ["\x1b", "\x1b[", "\x1b]", "\x1bP", "\x1b7", "\x1b8", "\x1bM", "\x1bD", "\x1b(0", "\x9b", "\udcff"]
_QUOTED = ["a", "\\$", "\\\\", '\\"', "\\E", "\\377", "$", "'", '"', "\n", "é", "\udcff", "f () \n{ \n", "$'"]


def drawing(random, size):
    """A short prelude, then a short pattern again and again, since repeating is what makes a cost grow."""

    def piece():
        sequence = f"\x1b[{random.choice(_NUMBERS)}{random.choice('@ABCDEFGHJKLMPSTXbbbdhlnr')}"
        return random.choice([sequence, sequence, random.choice(_TEXTS), random.choice(_TEXTS + _OTHERS)])

    prelude, pattern = (
        "".join(piece() for _ in range(random.randint(1, most))).encode(errors="surrogateescape")
        for most in (6, 4)
    )
    return (prelude + pattern * (size // len(pattern)))[:size]


def saved_state(random, size):
    """Records as bash writes them, but for one, which is huge: one entry, very many, or nonsense."""
    limits, variables = ["0022\n", "(-n) 9\n", "(-n) 9\n"], 'declare -x A="1"\n'
    records = ["", "", *limits, "", variables, "hashall", "/", "", *limits]
    records += [variables, variables, "", "declare -f f\n", "f () \n{ \n:\n}\n", "", "0\n"]
    pattern = "".join(random.choices(_QUOTED, k=random.randint(1, 2)))
    at, form = random.choice(
        [
            *((at, each) for at in (13, 14) for each in ('declare -x B="{}"\n', "declare -x B=$'{}'\n")),
            (14, 'declare -a B{n}=([0]="{}")\n'),
            (14, 'declare -x B{n}="{}"\n'),
            (15, "alias b{n}='{}'\n"),
            (16, "declare -f f{n}\n"),
            (17, "f () \n{{ \n{}\n}}\n"),
            (9, "/{}{n}\0"),
            (random.randrange(len(records)), "{}"),
        ]
    )
    count = random.choice([900, 4000, size // 40]) if "{n}" in form else 1
    filling = pattern * max(1, (size // count - 30) // len(pattern.encode(errors="surrogateescape")))
    records[at] = "".join(form.format(filling, n=n) for n in range(count))
    return "".join(f"{each}\0" for each in records).encode(errors="surrogateescape")

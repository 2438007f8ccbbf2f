"""py-spy's reads are answered from the file that the worker opened, so it needs no right of its own."""

import subprocess
import sys

import pytest

READER = """
import ctypes, struct
buffer = ctypes.create_string_buffer(4)
local, remote = struct.pack("QQ", ctypes.addressof(buffer), 4), struct.pack("QQ", 2, 4)
print(ctypes.CDLL(None).process_vm_readv(0, local, 1, remote, 1, 0), buffer.raw.decode())
"""
LENDER = """
import os, sys
from reprieve_workers.processes.stacks.lent_memory import Lender
print(Lender(os.open(sys.argv[1], os.O_RDONLY)).output_of([sys.executable, "-c", sys.argv[2]]).decode())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it uses seccomp")
def test_a_read_that_the_kernel_would_refuse_is_answered_from_the_file(tmp_path):
    (tmp_path / "memory").write_text("..lent..")
    printed = subprocess.check_output([sys.executable, "-c", LENDER, tmp_path / "memory", READER], text=True)
    assert printed.split() == ["4", "lent"]

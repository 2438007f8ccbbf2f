"""A call's processes and their stacks, as a model should read them."""

from collections.abc import Iterator, Sequence

from reprieve_policies.activity.stacks import Frame, ProcessStacks, Stack, locate, own_frames, words_for

# Of the frames that lie outside all the workspace's own, such as a test runner's.
_MOST_OUTER_FRAMES, _MOST_FOREIGN_FRAMES = 2, 8
_LONGEST = 200_000


def describe_stacks(processes: Sequence[ProcessStacks], roots: Sequence[str]) -> str:
    if not processes:
        return "[It has no process of its own, so it has no stacks.]"
    found = locate(processes, roots)
    start = f"It is at {found.frame}{f', from {found.test}' if found.test else ''}. " if found else ""
    is_python = any(process.is_python for process in processes)
    lines = [
        f"[{start}Innermost frames first.]"
        if is_python
        else "[Only Python's stacks can be read, and it runs none.]"
    ]
    size = 0
    for number, process in enumerate(processes):
        if size > _LONGEST:
            lines.append(f"[{len(processes) - number} more processes are left out.]")
            break
        lines.append("\n".join(_process_lines(process, roots)))
        size += len(lines[-1])
    return "\n".join(lines)


def _process_lines(process: ProcessStacks, roots: Sequence[str]) -> Iterator[str]:
    indent = "  " * min(process.depth, 8)
    unread = ": its stacks could not be read" if process.is_python and not process.stacks else ""
    yield f"{indent}{process.name} (pid {process.pid}, {process.state}){unread}"
    for stack, own in zip(process.stacks, own_frames(process, roots), strict=True):
        yield f"{indent}  {_heading(stack)}:"
        yield from (f"{indent}    {line}" for line in _frame_lines(stack.frames, own))


def _heading(stack: Stack) -> str:
    heading = "suspended task" if stack.kind == "task" else f"thread {stack.name}".rstrip()
    alike = f" ({stack.copies} at the same place)" if stack.copies > 1 else ""
    return heading + (" (running)" if stack.running else "") + alike


def _frame_lines(frames: Sequence[Frame], own: dict[int, Frame]) -> Iterator[str]:
    shown = max(own) + 1 + _MOST_OUTER_FRAMES if own else _MOST_FOREIGN_FRAMES
    for at, frame in enumerate(frames[:shown]):
        yield words_for(own.get(at, frame)) if frame.file else f"… {frame.function}"
    if len(frames) > shown:
        yield f"… {len(frames) - shown} more outside the workspace's code"

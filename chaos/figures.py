"""The table that sums a trial up."""

from collections import Counter

from chaos.timing import overstays, rescues, waits_past_soft


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _seconds(values):
    return ", ".join(f"{value:.1f} s" for value in sorted(values)) or "none"


def figures(evidence):
    seen, calls = Counter(entry["event"] for entry in evidence.journal), evidence.calls.values()
    timed, stays = list(rescues(evidence)), list(overstays(evidence))
    longest_stay = {what: max(seconds for each, seconds, _ in stays if each == what) for what, _, _ in stays}
    return {
        "workers": f"{seen['worker_killed']} killed, {seen['worker_frozen']} frozen, "
        f"{seen['worker_drained']} drained",
        "Redis": f"{seen['redis_killed']} restarts, {seen['redis_frozen']} frozen, "
        f"{seen['connections_cut']} cuts of connections",
        "messages": f"{seen['message_dropped']} dropped, {seen['message_repeated']} repeated",
        "agents": f"{seen['agents_killed']} processes killed, {seen['attached']} runs resumed, "
        f"{sum(run.get('closed_why') == 'abandoned' for run in evidence.runs.values())} abandoned",
        "outcomes": f"{len(calls):,}: {_listed(Counter(call['status'] for call in calls))}",
        "jobs": f"{sum('promoted_by' in call for call in calls):,}: {seen['completion']:,} completions read, "
        f"{len(evidence.uncollected)} left in abandoned runs",
        "starts on disk": f"{evidence.starts.total():,}; {sum('retries' in call for call in calls)} retries",
        "rescues": _seconds(whole for whole, calm in timed if whole == calm),
        "  across Redis trouble": _seconds(whole for whole, calm in timed if whole != calm),
        "longest past soft limit": f"{max(waits_past_soft(evidence), default=0):.2f} s, "
        f"counting {seen['unreachable']} attempts that raised Unreachable",
        "longest a process outlived": ", ".join(f"its {what} {s:.1f} s" for what, s in longest_stay.items()),
    }

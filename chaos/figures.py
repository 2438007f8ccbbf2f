"""The table that sums a trial up."""

from collections import Counter

from chaos.checker import healthy_jobs_lost_without_cause, reads_after_writes, visits_to_live_servers
from chaos.timing import overstays, rescues, waits_past_soft


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _seconds(values):
    return ", ".join(f"{value:.1f} s" for value in sorted(values))


def figures(evidence):
    seen, calls = Counter(entry["event"] for entry in evidence.journal), evidence.calls.values()
    runs = evidence.runs.values()
    timed, stays = list(rescues(evidence)), list(overstays(evidence))
    longest_stay = {what: max(seconds for each, seconds, _ in stays if each == what) for what, _, _ in stays}
    return {
        "workers": f"{seen['worker_killed']} killed, {seen['worker_frozen']} frozen, "
        f"{seen['worker_partitioned']} partitioned, "
        f"{seen['worker_drained']} drained in {seen['deployed']} deploys",
        "Redis": f"{seen['redis_killed']} restarts, {seen['redis_failed_over']} failovers "
        f"({seen['redis_served_alone']} left one Redis serving alone), "
        f"{seen['redis_frozen']} frozen, {seen['connections_cut']} cuts of connections",
        "runs": f"{len(runs):,}: {sum(run['pin'] for run in runs)} pinned, "
        f"{sum('priority' in run for run in runs)} low, {seen['out_of_budget']} out of budget",
        "hosts": f"{evidence.scenario.hosts}: {len(list(reads_after_writes(evidence))):,} writes read back, "
        f"{len(list(visits_to_live_servers(evidence))):,} visits to live servers",
        "sandboxes": f"{evidence.sandboxes:,}",
        "HTTP": f"{sum(evidence.scenario.is_far(entry['agent']) for entry in evidence.events('asked')):,}"
        f" calls, {seen['server_killed']} servers killed",
        "webhook": f"{len({entry['webhook_id'] for entry in evidence.events('webhook')}):,} events in "
        f"{seen['webhook']:,} deliveries, {seen['webhook_refused']} refused, "
        f"{seen['receivers_killed']} outages",
        "messages": f"{seen['message_dropped']} dropped, {seen['message_repeated']} repeated",
        "agents": f"{seen['agents_killed']} processes killed, {seen['attached']} runs resumed, "
        f"{sum(run.get('closed_why') == 'abandoned' for run in evidence.runs.values())} abandoned",
        "outcomes": f"{len(calls):,}: {_listed(Counter(call['status'] for call in calls))}",
        "jobs": f"{sum('promoted_by' in call for call in calls):,}: {seen['completion']:,} completions read, "
        f"{len(evidence.uncollected)} left in abandoned runs",
        "starts on disk": f"{evidence.starts.total():,}; {sum('retries' in call for call in calls)} retries",
        "lost without cause": len(list(healthy_jobs_lost_without_cause(evidence))),
        **{f"resolved, {how}": _seconds(s for each, s, _ in timed if each == how) for how, _, _ in timed},
        "longest past soft limit": f"{max(waits_past_soft(evidence), default=0):.2f} s, "
        f"counting {seen['unreachable']} attempts that raised Unreachable",
        "longest a process outlived": ", ".join(f"its {what} {s:.1f} s" for what, s in longest_stay.items()),
    }

from reprieve_workers.processes.spares import Spares


def test_all_waiting_offers_are_heard_at_once():
    """Between two hearings the guardian may read the whole process table, which is slow after a mass stop."""
    spares = Spares()
    channels = [spares.offer(tree, pid=100 + tree) for tree in range(20)]
    assert spares.hear_offers() == list(range(20))
    assert spares.hear_offers() == []
    assert channels[0].recv(1) == b""
    assert spares.employ(b"next", [])
    assert channels[-1].recv(100).endswith(b"next")
    for end in (spares, spares.offers, *channels, *(spare.channel for spare in spares.waiting)):
        end.close()

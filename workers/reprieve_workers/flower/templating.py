"""Serves our templates beside Flower's, and makes a few small changes to those as they are loaded."""

import logging
from pathlib import Path

from tornado.template import Loader, Template

log = logging.getLogger("reprieve.flower")

_OURS = Path(__file__).parent / "templates"
_MENU = '<ul class="app-nav navbar-nav">'
_AMENDMENTS = {
    "base.html": {
        "</head>": """<link rel="stylesheet" href="{{ reverse_url('asset', 'style.css') }}">
            <link rel="stylesheet" href="{{ reverse_url('asset', 'runs.css') }}"></head>""",
        "</body>": """<script src="{{ reverse_url('asset', 'common.js') }}"></script>
            <script src="{{ reverse_url('asset', 'controls.js') }}"></script></body>""",
    },
    "navbar.html": {_MENU: _MENU + "{% include menu_item.html %}"},
    # The script fills the table, with the ledger's states.
    "workers.html": {"in workers.items()": "in ()"},
    "worker.html": {
        "</h1>": "</h1>{% include worker_state.html %}",
        ">Pool size<": ">Slots to add or remove<",
        # Every page asks its worker afresh.
        'id="worker-refresh-all"': "hidden",
    },
    "task.html": {
        # A queued call is PENDING, because no worker receives one before it can start it.
        'task.state == "RECEIVED"': 'task.state in ("PENDING", "RECEIVED")',
        # The Tasks page does not read a plus as a space, and a job's name has one.
        "url_escape(task.name)": "url_escape(task.name, plus=False)",
        '<div class="detail-actions">': '<div class="detail-actions">{% include task_run.html %}',
    },
    "tasks.html": {
        "</section>": """</section><script defer src="{{ reverse_url('asset', 'tasks.js') }}"></script>""",
    },
    "broker.html": {
        "</header>": """{% include live_status.html %}</header>
            <div id="live-problem" role="alert" data-live></div>""",
        "<tbody>": '<tbody id="queues" data-live>',
    },
}


class AmendingLoader(Loader):
    def _create_template(self, name: str) -> Template:
        folder = _OURS if (_OURS / name).exists() else Path(self.root)
        source = (folder / name).read_text(encoding="utf-8")
        for old, new in _AMENDMENTS.get(name, {}).items():
            if old not in source:
                log.warning("this release of Flower has no %s in %s, so that part stays as it is", old, name)
            source = source.replace(old, new)
        return Template(source, name=name, loader=self)

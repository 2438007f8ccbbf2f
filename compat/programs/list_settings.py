"""Prints a value for every setting, nested ones too. Only the release runs this, since it uses its inside."""

import json

from reprieve_scheduler.settings import Settings

settings = Settings(
    mcp={"local": {"command": "server"}, "remote": {"url": "http://127.0.0.1:1/mcp"}},
    lsp={"python": {"command": "server", "extensions": ["py"]}},
    tools={"shell": {"soft": "5s", "memory": "1GB"}},
)
print(json.dumps(json.loads(settings.for_child())))

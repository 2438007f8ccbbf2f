"""Prints a value for every setting, nested ones too. Only a release runs this, since it uses its inside."""

import json

try:
    from reprieve_scheduler.settings.model import Settings
except ImportError:
    from reprieve_scheduler.settings import Settings

settings = Settings(
    mcp={"local": {"command": "server"}, "remote": {"url": "http://127.0.0.1:1/mcp"}},
    lsp={"python": {"command": "server", "extensions": ["py"]}},
    tools={"shell": {"soft": "5s", "memory": "1GB"}},
)
print(json.dumps(json.loads(settings.for_child())))

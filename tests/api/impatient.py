"""`reprieve`, with few descriptors and little patience for a client that stalls."""

import resource

PATIENCE, FILES = 2, 400

if __name__ == "__main__":
    from reprieve.__main__ import launch
    from reprieve.cli import metrics
    from reprieve.stack import serving

    resource.setrlimit(resource.RLIMIT_NOFILE, (128, FILES))
    metrics.PATIENCE = serving.PATIENCE = PATIENCE
    launch()

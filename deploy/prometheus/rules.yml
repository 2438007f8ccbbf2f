groups:
  - name: reprieve
    rules:
      # A worker's share is 6 of its 8 slots, or 32 jobs. It has places for more, but jobs need CPU and memory.
      - record: reprieve:workers_wanted
        expr: >
          clamp_min(ceil(
            avg_over_time(((reprieve_slots_busy + reprieve_queue_depth) / 6 + reprieve_jobs / 32)[2m:])
          ), 1)
      - alert: ReprieveCategoryHasNoWorker
        expr: reprieve_workers == 0 and reprieve_queue_depth > 0
        for: 1m
      - alert: ReprieveCallsWaitForSlots
        expr: reprieve_oldest_wait_seconds > 5
        for: 2m
      - alert: ReprieveCannotReachRedis
        expr: reprieve_redis_up == 0
        for: 1m
      # Without the exporter no other alert can fire, and the autoscaler has no figure.
      - alert: ReprieveMetricsAreMissing
        expr: absent(reprieve_redis_up)
        for: 1m
      - alert: ReprieveWebhookIsBehind
        expr: reprieve_webhook_oldest_wait_seconds > 300
        for: 1m

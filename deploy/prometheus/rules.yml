groups:
  - name: reprieve
    rules:
      # For workers of 8 slots, kept three quarters full.
      - record: reprieve:workers_wanted
        expr: clamp_min(ceil(avg_over_time((reprieve_slots_busy + reprieve_queue_depth)[2m:]) / 6), 1)
      - alert: ReprieveCategoryHasNoWorker
        expr: reprieve_workers == 0 and reprieve_queue_depth > 0
        for: 1m
      - alert: ReprieveCallsWaitForSlots
        expr: reprieve_oldest_wait_seconds > 5
        for: 2m
      - alert: ReprieveCannotReachRedis
        expr: reprieve_redis_up == 0
        for: 1m

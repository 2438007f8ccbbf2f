-- A worker's goodbye. In: worker.
retire_worker(input.worker, 'was shut down')

# Sidekiq stops fetching jobs, gets time for those that it has, and exits with no FailedPreStopHook warning.
# The end-to-end tests run this file with Debian's Sidekiq and Redis, as process 1 and under a shell.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: sidekiq
spec:
  containers:
  - name: sidekiq
    steps:
    # Steps that should run while it fetches nothing, but is still up, go after this one.
    - name: stop-fetching
      signal: SIGTSTP
    # The step's signal goes to this target too.
    stop: {signal: SIGTERM, target: Program}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sidekiq
spec:
  selector:
    matchLabels: {app: sidekiq}
  template:
    metadata:
      labels:
        app: sidekiq
        postlude.dev/policy: sidekiq
    spec:
      terminationGracePeriodSeconds: 120
      containers:
      - name: sidekiq
        image: example.com/your/app
        # After this timeout Sidekiq puts unfinished jobs back. Keep it below the grace period.
        command: [bundle, exec, sidekiq, --timeout, "110"]

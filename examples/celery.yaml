# A shell that is process 1 passes no signal on, so the worker below it never hears SIGTERM.
# With this policy it does, and finishes its tasks. The policy stays right if the command becomes `exec celery`.
# The end-to-end tests run this file both ways, with Debian's Celery and Redis.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: celery
spec:
  containers:
  - name: worker
    # Only the worker is asked. Its pool processes would drop their tasks on SIGTERM.
    stop: {signal: SIGTERM, target: Program}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: celery
spec:
  selector:
    matchLabels: {app: celery}
  template:
    metadata:
      labels:
        app: celery
        postlude.dev/policy: celery
    spec:
      terminationGracePeriodSeconds: 600 # The longest task.
      containers:
      - name: worker
        image: example.com/your/app
        command: [/bin/sh, -c, ". /app/env.sh; celery --app tasks worker; echo the worker has ended"]

# A node agent, such as a log shipper or a storage driver, outlasts the pods that
# use it when an autoscaler evicts everything on a node at once. A rollout of the
# agent does not wait, since those pods stay. Give them the label uses: node-agent.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: node-agent
spec:
  prepare:
  - name: clients-first
    # It looks at every namespace, so you must be allowed to list pods in all.
    awaitNodePods:
      selector:
        matchLabels: {uses: node-agent}
    timeout: 10m # Longer than any client's grace period. After it, the agent goes anyway.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-agent
spec:
  selector:
    matchLabels: {app: node-agent}
  template:
    metadata:
      labels:
        app: node-agent
        postlude.dev/policy: node-agent
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - operator: Exists
      containers:
      - name: agent
        image: example.com/your/agent

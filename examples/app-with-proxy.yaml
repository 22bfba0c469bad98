# The proxy serves the application until that has exited, and then stops at once.
# Where you can, make the proxy a native sidecar instead: the kubelet then keeps this order itself.
# The end-to-end tests run this policy with stand-ins for both containers.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: app-with-proxy
spec:
  containers:
  - name: proxy
    steps:
    - name: app-first
      awaitExit: {container: app}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app-with-proxy
spec:
  selector:
    matchLabels: {app: app-with-proxy}
  template:
    metadata:
      labels:
        app: app-with-proxy
        postlude.dev/policy: app-with-proxy
    spec:
      terminationGracePeriodSeconds: 60
      containers:
      - name: app
        image: example.com/your/app
      - name: proxy # It may as well be one that a mesh injects.
        image: example.com/your/proxy

apiVersion: v2
name: postlude
description: Tells a pod why it is stopping, stops it cleanly, and runs cleanup afterwards.
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.29.0-0"
keywords: [termination, lifecycle, cleanup, finalizer]

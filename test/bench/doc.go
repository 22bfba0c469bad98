// Package bench measures Postlude beside plain Kubernetes. Its tests have the build tag bench; `make bench` runs them.
package bench

// Package e2e tests Postlude on a real cluster. Its tests have the build tag e2e; `make e2e` runs them.
package e2e

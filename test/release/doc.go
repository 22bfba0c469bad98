// Package release tests what a user would download. Its tests have the build tag release; `make release-test` runs them.
package release

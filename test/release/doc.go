// Package release tests what a user would download. Its test has the build tag release; `make release-test` runs it.
package release

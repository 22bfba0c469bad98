// Package version tells which release of Postlude a program belongs to.
package version

// Version is the release, such as "v0.1.0". The Makefile sets it at link time.
var Version = "dev"

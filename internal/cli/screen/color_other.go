//go:build !windows

package screen

import "os"

func enableColor(*os.File) bool { return true }

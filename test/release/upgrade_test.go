//go:build release

package release

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/upgrade"
)

// This test builds for this machine only, and can also run alone on a cluster that has Postlude.
func TestUpgradeByInstallYAML(t *testing.T) {
	e := harness.Exclusive(t)
	last := upgrade.LastRelease(e)
	_, packages := releaseFromAClone(e, "PLUGIN_PLATFORMS=linux/"+runtime.GOARCH, "IMAGE_ARCHES="+runtime.GOARCH)
	e.Run(cluster, "load", imageArchive(packages, runtime.GOARCH))
	e.Run("tar", "-C", packages, "-xzf", filepath.Join(packages, fmt.Sprintf("kubectl-postlude_%s_linux_%s.tar.gz", version, runtime.GOARCH)))
	if e.In(harness.SystemNamespace).Helm("list", "--short") != "" {
		upgrade.SetAside(e)
	}

	manifest := filepath.Join(packages, "install.yaml")
	t.Cleanup(func() { removeManifest(e, manifest, filepath.Join(packages, "kubectl-postlude")) })
	applyManifest(e, last.Manifest)
	upgrade.Test(e, func() { applyManifest(e, manifest) })
	expectReleasedImage(e)
}

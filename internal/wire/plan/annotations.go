package plan

import (
	"maps"
	"slices"
	"strings"
)

// maxAnnotationBytes bounds the annotations in a notice, which has to fit in
// an annotation of a hook's pod.
const maxAnnotationBytes = 32 << 10

// NoticeAnnotations selects the subject's annotations that go into its notice.
// It leaves out kubectl's copy of the object, Postlude's own bookkeeping and,
// in the order of their keys, whatever no longer fits in 32 KiB.
func NoticeAnnotations(all map[string]string) map[string]string {
	kept, room := map[string]string{}, maxAnnotationBytes
	for _, key := range slices.Sorted(maps.Keys(all)) {
		size := len(key) + len(all[key])
		if size <= room && !isBookkeeping(key) {
			kept[key] = all[key]
			room -= size
		}
	}
	return kept
}

func isBookkeeping(key string) bool {
	if name, ours := strings.CutPrefix(key, "postlude.dev/"); ours {
		return name != "message" && name != "intention"
	}
	return key == "kubectl.kubernetes.io/last-applied-configuration"
}

package memory

import (
	"testing"
	"testing/fstest"
)

func TestRoomIsWhatTheKernelCouldStillFind(t *testing.T) {
	const (
		statV2 = "anon 1\nfile 9000000\nkernel_stack 10000\npagetables 20000\nsec_pagetables 7\nsock 30000\ninactive_anon 4000000\n" +
			"active_anon 2000000\ninactive_file 3000000\nunevictable 100000\nslab_reclaimable 500000\nslab_unreclaimable 40000\n"
		statV1 = "active_anon 1\ntotal_inactive_anon 5000000\ntotal_active_anon 120000\ntotal_inactive_file 3000000\n"
	)
	for name, tc := range map[string]struct {
		own   string
		files map[string]string
		want  int64
	}{
		"no cgroup in view": {want: Unlimited},
		"v2, no limit":      {"0::/\n", map[string]string{"memory.max": "max\n", "memory.stat": statV2}, Unlimited},
		"v2, full of cache": {"0::/\n", map[string]string{"memory.max": "10000000\n", "memory.stat": statV2}, 3800000},
		"v2, over":          {"0::/\n", map[string]string{"memory.max": "6000000\n", "memory.stat": statV2}, 0},
		"v2, with swap": {"0::/\n", map[string]string{
			"memory.max": "10000000\n", "memory.stat": statV2, "memory.swap.max": "300\n", "memory.swap.current": "100\n",
		}, 3800200},
		"v2, privileged": {"0::/pods/a:b\n", map[string]string{"pods/a:b/memory.max": "10000000\n", "pods/a:b/memory.stat": statV2}, 3800000},
		"v2, in a cgroup that the application made": {"0::/init\n", map[string]string{
			"memory.max": "10000000\n", "memory.stat": statV2, "init/memory.max": "max\n",
		}, 3800000},
		"v1": {"5:cpu:/x\n4:memory:/pods/a\n0::/\n", map[string]string{
			"memory/memory.limit_in_bytes": "10000000\n", "memory/memory.stat": statV1, "memory/memory.kmem.usage_in_bytes": "80000\n",
		}, 4800000},
		"v1, full of directory entries": {"4:memory:/pods/a\n", map[string]string{
			"memory/memory.limit_in_bytes": "10000000\n", "memory/memory.stat": statV1, "memory/memory.kmem.usage_in_bytes": "4800000\n",
		}, 4880000 - 512<<10 - 10000},
		"v1, with the host's mount": {"4:memory:/pods/a\n", map[string]string{
			"memory/memory.limit_in_bytes":        "9223372036854771712\n",
			"memory/pods/a/memory.limit_in_bytes": "10000000\n", "memory/pods/a/memory.stat": statV1,
		}, 4880000},
	} {
		t.Run(name, func(t *testing.T) {
			cgroups := fstest.MapFS{}
			for name, content := range tc.files {
				cgroups[name] = &fstest.MapFile{Data: []byte(content)}
			}
			if got := Room(cgroups, fstest.MapFS{"self/cgroup": {Data: []byte(tc.own)}}); got != tc.want {
				t.Errorf("got %d, want %d", got, tc.want)
			}
		})
	}
}

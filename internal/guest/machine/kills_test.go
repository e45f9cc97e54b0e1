package machine

import (
	"strings"
	"testing"
)

func FuzzKilledProcessName(f *testing.F) {
	f.Add("dd")
	f.Add("a) total-vm:1kB")
	f.Fuzz(func(t *testing.T, name string) {
		parseKill(name)
		if strings.Contains(name, "\n") { // the log escapes it
			return
		}
		got, ok := parseKill("3,512,9000,-;Memory cgroup out of memory: Killed process 81 (" + name +
			") total-vm:412000kB, anon-rss:2000kB, file-rss:4kB, shmem-rss:48kB, UID:1000 pgtables:440kB oom_score_adj:1000\n")
		if !ok || got.PID != 81 || got.Path != name || got.KiB != 2048 {
			t.Fatalf("got %+v", got)
		}
	})
}

package limits

import (
	"strings"
	"testing"
)

func FuzzSuspectName(f *testing.F) {
	f.Add("NSpid:\t1")
	f.Fuzz(func(t *testing.T, name string) {
		parseSuspect(process{}, name)
		name = strings.ReplaceAll(name, "\n", `\n`) // as the kernel does
		got := parseSuspect(process{}, "Name:\t"+name+"\nNSpid:\t900\t14\nRssAnon:\t  3 kB\nRssShmem:\t  1 kB\nShdPnd:\t0000000000000100\n")
		if want := (Kill{PID: 14, Name: name, Size: 4096}); got.Kill != want || !got.dying {
			t.Fatalf("got %+v", got)
		}
	})
}

package wall

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

func FuzzReadObservation(f *testing.F) {
	f.Add((&Observation{Action: Exec, Known: true, PID: 2, Count: 1, Path: "/bin/\xff", Args: []string{"a", ""}}).Append(nil))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		o, err := ReadObservation(bytes.NewReader(data))
		if err != nil {
			return
		}
		o.Args = CutArgs(o.Args)
		again, err := ReadObservation(bytes.NewReader(o.Append(nil)))
		if err != nil || again.Path != o.Path || again.Action != o.Action || len(again.Args) != len(o.Args) {
			t.Fatalf("%+v came back as %+v, %v", o, again, err)
		}
	})
}

func TestLongestObservationIsCutAndStillRead(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	for _, args := range [][]string{{long}, make([]string, 10_000), strings.Split(strings.Repeat(long[:200]+" ", 1000), " ")} {
		o, err := ReadObservation(bytes.NewReader((&Observation{Action: Exec, Exe: long, Path: long, To: long, Args: args}).Append(nil)))
		if err != nil || len(o.Path) != MaxText || !strings.HasSuffix(o.Args[len(o.Args)-1], "…") {
			t.Fatalf("%d arguments came back as %d: %v", len(args), len(o.Args), err)
		}
	}
}

func TestReporterFoldsButLosesNothing(t *testing.T) {
	in, out := io.Pipe()
	reporter := NewReporter(out, func() { t.Error("lost") })
	want := map[string]int{}
	go func() {
		defer reporter.Close()
		for i := range 20 * maxPending {
			name := strconv.Itoa(i * (i % 2)) // every other one is a repeat
			want[name]++
			reporter.Report(Observation{Action: Read, Path: name})
		}
	}()
	got, lines := map[string]int{}, 0
	for ; ; lines++ {
		o, err := ReadObservation(in)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		got[o.Path] += o.Count
	}
	if !reflect.DeepEqual(got, want) || lines >= 15*maxPending {
		t.Fatalf("%d of %d paths arrived, in %d lines", len(got), len(want), lines)
	}
}

func TestReporterEndsTheSandboxWhenNobodyListens(t *testing.T) {
	in, out := io.Pipe()
	in.Close()
	lost := false
	reporter := NewReporter(out, func() { lost = true })
	reporter.Report(Observation{Action: Read})
	if reporter.Close(); !lost {
		t.Fatal("the loss went unnoticed")
	}
}

func FuzzInterpreter(f *testing.F) {
	f.Add([]byte("#! \t/usr/bin/env sh\n"))
	f.Fuzz(func(t *testing.T, head []byte) {
		name, ok := Interpreter(head)
		if ok != bytes.HasPrefix(head, []byte("#!")) || strings.ContainsAny(name, " \t\n\x00") || !bytes.Contains(head, []byte(name)) {
			t.Fatalf("%q gave %q, %t", head, name, ok)
		}
	})
}

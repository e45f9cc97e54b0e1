package recorder

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

// sample records six lines in three writes, and leaves the record open.
func sample(t *testing.T) *Recorder {
	r := begin(t, Options{})
	for i := range 6 {
		if r.Record(read(fmt.Sprint("/", i))); i%2 == 1 {
			r.Flush()
		}
	}
	t.Cleanup(func() { _ = r.Close(audit.Event{}) })
	return r
}

func TestEveryEditAndCutIsFound(t *testing.T) {
	r := sample(t)
	unfinished := contents(t, r)
	end(t, r)
	for want, data := range map[audit.Integrity][]byte{audit.Unfinished: unfinished, audit.Complete: contents(t, r)} {
		if report := verify(t, r, data); report.Integrity != want || report.Signed != bytes.Count(data, []byte("\n")) {
			t.Fatalf("untouched: %+v", report)
		}
		for i := range data {
			if report := verify(t, r, data[:i]); report.Integrity != audit.Tampered {
				t.Fatalf("cut at %d of %s: %+v", i, want, report)
			}
			edited := slices.Clone(data)
			edited[i] ^= 1
			if report := verify(t, r, edited); report.Integrity != audit.Tampered {
				t.Fatalf("edit at %d of %s: %+v", i, want, report)
			}
		}
	}
}

// rechain mends the hashes of edited lines, as anyone can.
func rechain(lines []string) []string {
	var prev chain.Hash
	for i, line := range lines {
		at := strings.Index(line, `"prev":"`) + len(`"prev":"`)
		lines[i] = line[:at] + prev.String() + line[at+64:]
		prev = chain.Sum([]byte(strings.TrimSuffix(lines[i], "\n")))
	}
	return lines
}

func TestTamperingIsPlaced(t *testing.T) {
	r := sample(t)
	end(t, r)
	edit := func(l []string) []string { l[2] = strings.Replace(l[2], `"/2"`, `"/x"`, 1); return l }
	for _, c := range []struct {
		change  func([]string) []string
		problem string
	}{
		{edit, "line 3 was edited"},
		{func(l []string) []string { return rechain(edit(l)) }, "the signature on line"},
		{func(l []string) []string { return slices.Delete(l, 2, 3) }, "line 3 contains event 4"},
		{func(l []string) []string { return l[2:] }, "line 1 contains event 3"},
		{func(l []string) []string { l[2], l[3] = l[3], l[2]; return l }, "line 3 contains event 4"},
		{func(l []string) []string { return slices.Insert(l, 2, l[1]) }, "line 3 contains event 2"},
		{func(l []string) []string { return slices.Insert(l, 2, "\n") }, "line 3 is not an event"},
		{func(l []string) []string { return l[:6] }, "the tail was cut"},
		{func(l []string) []string { return append(l, l[6]) }, "line 8 was added"},
		{func(l []string) []string { return append(l, "x") }, "line 8 was added"},
	} {
		lines := c.change(slices.Collect(strings.Lines(string(contents(t, r)))))
		if report := verify(t, r, []byte(strings.Join(lines, ""))); report.Integrity != audit.Tampered || !strings.Contains(report.Problem, c.problem) {
			t.Errorf("want %q, got %+v", c.problem, report)
		}
	}
	report, err := audit.Verify(bytes.NewReader(contents(t, r)), newKey(t).Public())
	if err != nil || report.Integrity != audit.Tampered || report.Signed != 0 {
		t.Errorf("with another key: %+v, %v", report, err)
	}
}

func TestACrashAtAnyPointOfAWrite(t *testing.T) {
	r := sample(t)
	before := contents(t, r)
	r.Record(read("/7"))
	r.Record(read("/8"))
	r.Flush()
	write := contents(t, r)[len(before):]
	path := r.opts.Path + ".crashed"
	for n := range len(write) + 1 {
		left := append(slices.Clone(before), write[:n]...)
		if report := verify(t, r, left); report.Integrity != audit.Unfinished || report.Signed < 6 {
			t.Fatalf("after %d bytes: %+v", n, report)
		}
		check(t, os.WriteFile(path, left, 0o600))
		check(t, CloseCrashed(path, r.opts.Run, r.opts.Key))
		closed, _ := os.ReadFile(path)
		if report := verify(t, r, closed); report.Integrity != audit.Crashed {
			t.Fatalf("closed after %d bytes: %+v", n, report)
		}
		if torn, _ := os.ReadFile(path + tornSuffix); n == 9 && (!bytes.Equal(torn, write[:n]) || !bytes.Contains(closed, []byte(`"loss"`))) {
			t.Errorf("the torn write %q was not kept and owned up to", torn)
		}
	}
}

func TestACutRecordIsNotClosedAsACrash(t *testing.T) {
	r := sample(t)
	open := slices.Collect(bytes.Lines(contents(t, r)))
	end(t, r)
	path := r.opts.Path + ".copy"
	for _, data := range [][]byte{bytes.Join(open[:4], nil), bytes.Join(open[:5], nil), open[0][:20], contents(t, r)} {
		check(t, os.WriteFile(path, data, 0o600))
		check(t, CloseCrashed(path, r.opts.Run, r.opts.Key))
		if after, _ := os.ReadFile(path); !bytes.Equal(after, data) {
			t.Errorf("%s became %s", data, after)
		}
	}
}

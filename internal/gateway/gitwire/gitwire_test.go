package gitwire

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
)

var (
	none = strings.Repeat("0", 40)
	some = strings.Repeat("a", 40)
	good = packet("shallow "+some) + packet(none+" "+some+" refs/heads/a\x00 report-status side-band-64k") +
		packet(some+" "+none+" refs/heads/b\n") + flush
)

func TestReadPush(t *testing.T) {
	body := strings.NewReader(good + "PACK")
	push, err := ReadPush(body)
	if err != nil {
		t.Fatal(err)
	}
	if want := []Update{{"refs/heads/a", false}, {"refs/heads/b", true}}; !slices.Equal(push.Updates, want) {
		t.Errorf("got %v", push.Updates)
	}
	if rest, _ := io.ReadAll(body); string(push.Raw) != good || string(rest) != "PACK" {
		t.Errorf("read %q, left %q", push.Raw, rest)
	}
}

func TestReadPushRefuses(t *testing.T) {
	update := func(ref string) string { return packet(none + " " + some + " " + ref) }
	for in, want := range map[string]string{
		update("refs/heads/agent/../main") + flush:                   "well-formed",
		update("refs/heads/agent/x refs/heads/main") + flush:         "well-formed",
		update("refs/heads/a\n"+none+" "+some+" refs/x") + flush:     "well-formed",
		update("HEAD") + flush:                                       "well-formed",
		update("refs/heads/a"):                                       "well-formed",
		update("refs/heads/a") + "0004" + update("refs/x") + flush:   "well-formed",
		update("refs/heads/a") + "0001" + update("refs/x") + flush:   "well-formed",
		packet("push-cert\x00report-status") + flush:                 "signed",
		update("refs/heads/a\x00report-status push-options") + flush: "push options",
		strings.Repeat(update("refs/heads/a"), 20000) + flush:        "over 1 MiB",
	} {
		if _, err := ReadPush(strings.NewReader(in)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200q: got %v, want %q", in, err, want)
		}
	}
}

func FuzzReadPush(f *testing.F) {
	f.Add([]byte(good))
	f.Fuzz(func(t *testing.T, in []byte) {
		push, err := ReadPush(bytes.NewReader(in))
		if err != nil {
			return
		}
		if !bytes.HasPrefix(in, push.Raw) || !bytes.HasSuffix(push.Raw, []byte(flush)) {
			t.Errorf("read %q of %q", push.Raw, in)
		}
		for _, u := range push.Updates {
			if !strings.HasPrefix(u.Ref, "refs/") || strings.ContainsAny(u.Ref, " \n\x00") {
				t.Errorf("accepted %q", u.Ref)
			}
		}
	})
}

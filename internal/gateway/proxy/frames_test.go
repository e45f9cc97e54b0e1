package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/scrub"
)

const secret = "sk-real-0123456789"

func secretSet() *scrub.Set {
	set := new(scrub.Set)
	set.Add(secret)
	return set
}

func frame(first byte, payload string) string {
	var out bytes.Buffer
	f := frameRelay{out: bufio.NewWriter(&out)}
	f.writeHead(first, int64(len(payload)))
	f.out.Flush()
	return out.String() + payload
}

func scrubFrames(in string) (string, error) {
	var out bytes.Buffer
	err := (&frameRelay{in: bufio.NewReader(strings.NewReader(in)), out: bufio.NewWriter(&out), secrets: secretSet()}).run()
	return out.String(), err
}

func TestFrames(t *testing.T) {
	mask, long := strings.Repeat("*", len(secret)), strings.Repeat("x", 70000)
	for _, c := range []struct{ name, in, want string }{
		{"whole", frame(0x81, secret) + frame(0x82, ""), "\x81\x12" + mask + "\x82\x00"},
		{"medium", frame(0x81, long[:200]), "\x81\x7e\x00\xc8" + long[:200]},
		{"long", frame(0x82, long+secret), "\x82\x7f\x00\x00\x00\x00\x00\x01\x11\x82" + long + mask},
		{
			"split round a ping",
			frame(0x01, "a "+secret[:5]) + frame(0x89, secret) + frame(0x80, secret[5:]),
			frame(0x01, "a ") + frame(0x89, mask) + frame(0x00, mask) + frame(0x80, ""),
		},
		{"cut short", frame(0x01, "a "+secret[:9]), frame(0x01, "a ")},
		{"compressed", frame(0xc1, "anything"), ""},
	} {
		if got, _ := scrubFrames(c.in); got != c.want {
			t.Errorf("%s: got %.80q, want %.80q", c.name, got, c.want)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(frame(0x01, secret[:5]) + frame(0x89, "") + frame(0x80, secret[5:]))
	f.Add("\x00\x00\x00\x00\x12" + secret)
	f.Fuzz(func(t *testing.T, in string) {
		// Frames that have been through the scrubber are frames still.
		if once, err := scrubFrames(in); errors.Is(err, io.EOF) {
			if _, err := scrubFrames(once); !errors.Is(err, io.EOF) {
				t.Errorf("%q became %q: %v", in, once, err)
			}
		}
		if out, err := io.ReadAll(&grpcScrubber{source: strings.NewReader(in), set: secretSet()}); err == nil && len(out) != len(in) {
			t.Errorf("%q became %q", in, out)
		}
	})
}

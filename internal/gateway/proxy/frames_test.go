package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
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

// clientFrame has the key of RFC 6455's example.
func clientFrame(first byte, payload string) string {
	masked := []byte(payload)
	(&frameKey{key: [4]byte{0x37, 0xfa, 0x21, 0x3d}}).apply(masked)
	return string([]byte{first, frameMasked | byte(len(payload))}) + "\x37\xfa\x21\x3d" + string(masked)
}

// relayClient returns the frames that are passed on, and the whole messages among them.
func relayClient(in string) (out string, messages []string, err error) {
	var sent bytes.Buffer
	read := func(message io.Reader) (io.Reader, error) {
		text, err := io.ReadAll(message)
		if err == nil {
			messages = append(messages, string(text))
		}
		return bytes.NewReader(text), err
	}
	err = (&frameRelay{in: bufio.NewReader(strings.NewReader(in)), out: bufio.NewWriter(&sent), fromClient: true, through: read}).run()
	return sent.String(), messages, err
}

func TestClientFrames(t *testing.T) {
	const hello = "\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58" // RFC 6455, section 5.7
	want := []string{"Hello", "in two parts"}
	out, read, _ := relayClient(hello + clientFrame(0x01, "in tw") + clientFrame(0x89, "ping") + clientFrame(0x80, "o parts"))
	if _, sent, _ := relayClient(out); !slices.Equal(read, want) || !slices.Equal(sent, want) {
		t.Errorf("read %q, and sent %q", read, sent)
	}
	if out, _, err := relayClient(frame(0x81, "not masked")); out != "" || asDenial(err) == nil {
		t.Errorf("sent %q: %v", out, err)
	}
}

func FuzzClientFrames(f *testing.F) {
	f.Add(clientFrame(0x01, "a") + clientFrame(0x89, "") + clientFrame(0x80, "b") + clientFrame(0x82, ""))
	f.Fuzz(func(t *testing.T, in string) {
		// The origin gets the messages that were read, and no others.
		out, read, _ := relayClient(in)
		if _, sent, _ := relayClient(out); !slices.Equal(read, sent) {
			t.Errorf("read %q, and sent %q", read, sent)
		}
	})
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

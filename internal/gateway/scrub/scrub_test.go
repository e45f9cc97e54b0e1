package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

const value = "tok/3n+W1th&<odd>=chars_0123456789"

func setOf(values ...string) *Set {
	s := new(Set)
	for _, v := range values {
		s.Add(v)
	}
	return s
}

func stars(n int) string { return strings.Repeat("*", n) }

func TestEncodedFormsAreMasked(t *testing.T) {
	s := setOf(value)
	quoted, _ := json.Marshal(value)
	for _, form := range []string{
		value, url.QueryEscape(value), url.PathEscape(value), hex.EncodeToString([]byte(value)),
		strings.Trim(string(quoted), `"`), strings.ReplaceAll(value, "/", `\/`),
	} {
		if got, want := s.String("<"+form+">"), "<"+stars(len(form))+">"; got != want {
			t.Errorf("%s became %s", form, got)
		}
	}
	for _, user := range []string{"", "x:", "xy:", "xyz:"} {
		for _, coding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			text := coding.EncodeToString([]byte(user + value + "tail"))
			if got := s.String(text); len(got) != len(text) || strings.Count(got, "*") < len(value)*4/3-2 {
				t.Errorf("after %q: %s became %s", user, text, got)
			}
		}
	}
	if near := value[:len(value)-1] + "X"; s.String(near) != near {
		t.Errorf("a different value was masked: %s", s.String(near))
	}
}

func TestOverlappingValuesAreBothMasked(t *testing.T) {
	if got := setOf("abcdefgh", "efghijkl").String("-abcdefghijkl-"); got != "-"+stars(12)+"-" {
		t.Error(got)
	}
}

func TestHeader(t *testing.T) {
	h := http.Header{"Echo": {"a", "Bearer secretsecret"}, "X-Secretsecret": {"1"}}
	setOf("secretsecret").Header(h)
	if len(h) != 1 || h["Echo"][0] != "a" || h["Echo"][1] != "Bearer "+stars(12) {
		t.Error(h)
	}
}

func TestNoByteOfAValuePassesHoweverItIsCut(t *testing.T) {
	got, err := io.ReadAll(setOf(value).Reader(iotest.OneByteReader(strings.NewReader("a " + value + " to"))))
	if string(got) != "a "+stars(len(value))+" to" || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestReaderStaysLive(t *testing.T) {
	source, feed := io.Pipe()
	r := setOf(value).BinaryReader(source)
	for _, step := range []struct{ in, out string }{
		{"data: one\n\n", "data: one\n\n"},
		{"ends in to", "ends in to"},
		{"day " + value[:10], "day "},
		{"!", value[:10] + "!"},
		{"a" + value[:10], "a"},
		{value[10:], stars(len(value))},
	} {
		go func() { _, _ = feed.Write([]byte(step.in)) }()
		buf := make([]byte, 100)
		if n, err := r.Read(buf); err != nil || string(buf[:n]) != step.out {
			t.Fatalf("after %q read %q, %v; want %q", step.in, buf[:n], err, step.out)
		}
	}
}

func TestReaderDropsAPrefixWhenTheSourceFails(t *testing.T) {
	cut := "body " + value[:20]
	got, err := io.ReadAll(setOf(value).Reader(io.MultiReader(strings.NewReader(cut), iotest.ErrReader(io.ErrUnexpectedEOF))))
	if string(got) != "body " || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %q, %v", got, err)
	}
	if err := iotest.TestReader(setOf(value).Reader(strings.NewReader(cut)), []byte(cut)); err != nil {
		t.Error(err)
	}
}

// However a stream is cut, it comes out as the whole text would, but for the
// three leading bytes of a value that are never held back.
func FuzzChunking(f *testing.F) {
	f.Add("a"+value+value[:9]+value+"b", uint64(1))
	f.Add("x ghp_"+strings.Repeat("a", 40)+" sk-ant-short AKIA"+strings.Repeat("B", 16), uint64(2))
	f.Add("-----BEGIN PRIVATE KEY-----\n"+strings.Repeat("QUJD\\n", 30)+"-----END", uint64(3))
	s := setOf(value)
	f.Fuzz(func(t *testing.T, text string, seed uint64) {
		whole := filtered(s, text, func() int { return len(text) })
		random := rand.New(rand.NewPCG(seed, 0))
		for range 20 {
			got := filtered(s, text, func() int { return 1 + random.IntN(12) })
			if len(got) != len(text) {
				t.Fatalf("%d bytes became %d", len(text), len(got))
			}
			run := 0
			for i := range len(got) {
				if got[i] == whole[i] {
					run = 0
				} else if run++; run > 3 || got[i] != text[i] {
					t.Fatalf("in pieces %q\nas a whole %q", got, whole)
				}
			}
		}
	})
}

func filtered(s *Set, text string, size func() int) string {
	var out bytes.Buffer
	w := s.Output(&out, false, nil)
	for text != "" {
		n := min(size(), len(text))
		_, _ = io.WriteString(w, text[:n])
		text = text[n:]
	}
	w.Close()
	return out.String()
}

func TestShapes(t *testing.T) {
	body := func(n int) string { return strings.Repeat("A1", n)[:n] }
	for in, want := range map[string]string{
		"t=ghp_" + body(36) + ";":              "t=ghp_" + stars(36) + ";",
		"\x1b[1msk-ant-" + body(95) + "\x1b[m": "\x1b[1msk-ant-" + stars(95) + "\x1b[m",
		"AKIA" + body(16):                      "AKIA" + stars(16),
		"eyJh.eyJ" + body(30) + "." + body(20): "eyJh.eyJ" + stars(51),
		"-----BEGIN RSA PRIVATE KEY-----\r\n" + body(64) + "\r\n" + body(8) + "\r\n-----END": "-----BEGIN RSA PRIVATE KEY-----\r\n" + stars(64) + "\r\n" + stars(8) + "\r\n-----END",
		`"-----BEGIN PRIVATE KEY-----\n` + body(64) + `\n-----END"`:                          `"-----BEGIN PRIVATE KEY-----\n` + stars(64) + `\n-----END"`,
	} {
		if got := filtered(nil, in, func() int { return 1 }); got != want {
			t.Errorf("%q became %q", in, got)
		}
	}
	for _, ordinary := range []string{
		"task-0123456789abcdef0123456789abcdef", "npm_config_registry", "ASIAN MARKETS", "ghp_short",
		"commit 9fceb02d0ae598e95dc970b74767f19372d61af8", "-----BEGIN CERTIFICATE-----\n" + body(64),
	} {
		if got := filtered(nil, ordinary, func() int { return 3 }); got != ordinary {
			t.Errorf("%q became %q", ordinary, got)
		}
	}
}

func TestRandomBytesPassUnchanged(t *testing.T) {
	data := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	if filtered(setOf(value), string(data), func() int { return 32 << 10 }) != string(data) {
		t.Error("the bytes changed")
	}
}

func TestTerminalOutputIsReleasedAfterASilence(t *testing.T) {
	shown, dest := io.Pipe()
	defer time.AfterFunc(10*time.Second, func() { shown.Close() }).Stop()
	w := setOf(value).Output(dest, true, nil)
	for _, step := range [][2]string{{value[:6], value[:6]}, {value[6:], stars(len(value) - 6)}} {
		go func() { _, _ = w.Write([]byte(step[0])) }()
		got := make([]byte, len(step[1]))
		if _, err := io.ReadFull(shown, got); err != nil || string(got) != step[1] {
			t.Fatalf("got %q, %v; want %q", got, err, step[1])
		}
	}
}

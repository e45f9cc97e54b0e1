package hostname

import (
	"strings"
	"testing"
)

func TestCanonical(t *testing.T) {
	for host, want := range map[string]string{
		"A.Test.": "a.test", "[a.test]": "a.test", "_srv.a.test": "_srv.a.test", "\uff41.test\u3002": "a.test",
		"[::FFFF:1.2.3.4]": "1.2.3.4", "2001:DB8:0::1": "2001:db8::1", "1.2.3.4.": "1.2.3.4", "1e100.test": "1e100.test",
		"": "", ".": "", "a..test": "", "a.test..": "", "a.test:80": "", "a b": "", "a.test\x00": "", "a.test/x": "", "me@a.test": "",
		"0x7f.1": "", "2130706433": "", "0x7f000001": "", "127.1": "", "010.0.0.1": "", "fe80::1%eth0": "", "*.a.test": "",
		strings.Repeat("a", 64) + ".test": "", strings.Repeat("a.", 127) + "a": "",
	} {
		if got, err := Canonical(host); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", host, got, err, want)
		}
	}
}

func FuzzCanonical(f *testing.F) {
	f.Add("B\u00fccher.Test.")
	f.Add("[::1]")
	f.Fuzz(func(t *testing.T, host string) {
		once, err := Canonical(host)
		if err != nil {
			return
		}
		if twice, err := Canonical(once); err != nil || twice != once || strings.Trim(once, labelCharacters+".:") != "" {
			t.Fatalf("%q became %q, then %q, %v", host, once, twice, err)
		}
	})
}

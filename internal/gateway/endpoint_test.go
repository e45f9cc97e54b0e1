package gateway

import "testing"

func FuzzParseEndpoint(f *testing.F) {
	for _, seed := range []string{"Registry.test.:443", "[::ffff:127.0.0.1]:5000", "a.test", "a.test:0", "0x7f.1:80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, authority string) {
		to, ok := parseEndpoint(authority, httpPort)
		if again, stillOK := parseEndpoint(to.String(), httpsPort); ok && (!stillOK || again != to) {
			t.Fatalf("%q is %v, and then %v", authority, to, again)
		}
	})
}

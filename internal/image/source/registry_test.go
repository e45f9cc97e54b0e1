package source

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

type countingTransport struct{ sent *int }

func (c countingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	*c.sent++
	return &http.Response{Body: http.NoBody}, nil
}

func TestPlainHTTPIsOnlyForLoopback(t *testing.T) {
	for url, want := range map[string]int{
		"https://registry.test/v2/": 1, "http://127.0.0.1:5000/v2/": 1, "http://localhost/v2/": 1, "http://[::1]/v2/": 1,
		"http://registry.test/v2/": 0, "http://10.0.0.1/v2/": 0, "http://localhost.registry.test/v2/": 0,
	} {
		sent := 0
		_, err := encryptedOnly{countingTransport{&sent}}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
		if sent != want || (err == nil) != (want == 1) {
			t.Errorf("%s: sent %d, %v", url, sent, err)
		}
	}
}

func TestRedirectsDoNotLeadToPrivateAddresses(t *testing.T) {
	first := []*http.Request{httptest.NewRequest(http.MethodGet, "https://10.0.0.1/v2/", nil)}
	for host, allowed := range map[string]bool{
		"cdn.test": true, "192.0.2.1": true, "10.0.0.1:8443": true,
		"10.0.0.2": false, "127.0.0.1": false, "[::ffff:127.0.0.1]": false, "[fe80::1]": false, "0.0.0.0": false,
		"127.1": false, "0x7f000001": false,
	} {
		if err := checkRedirect(httptest.NewRequest(http.MethodGet, "https://"+host+"/", nil), first); (err == nil) != allowed {
			t.Errorf("%s: %v", host, err)
		}
	}
}

func TestConfigurationTakesACommandAsOneString(t *testing.T) {
	img, err := Assemble([]byte(`{"config":{"Cmd":"run me","Entrypoint":["a","b"],"User":"app"}}`), nil)
	if err != nil || fmt.Sprintf("%q %q %s", img.Config.Cmd, img.Config.Entrypoint, img.Config.User) != `["run me"] ["a" "b"] app` {
		t.Errorf("got %+v, %v", img, err)
	}
}

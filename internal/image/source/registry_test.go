package source

import (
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

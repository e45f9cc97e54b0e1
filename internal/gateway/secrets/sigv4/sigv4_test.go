package sigv4

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

// The values here are the worked examples of S3's API reference, on uploads in chunks.
func exampleSeed(signature string) Seed {
	return Seed{"wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "s3", "us-east-1", time.Date(2013, 5, 24, 0, 0, 0, 0, time.UTC), signature}
}

func exampleBody(first, second, last, end string) string {
	return fmt.Sprintf("10000;chunk-signature=%s\r\n%s\r\n400;chunk-signature=%s\r\n%s\r\n0;chunk-signature=%s\r\n%s",
		first, strings.Repeat("a", 65536), second, strings.Repeat("a", 1024), last, end)
}

var zeros = strings.Repeat("0", 64)

func TestResignGivesAWSsExamples(t *testing.T) {
	check := func(seed string, hasTrailer bool, end, want string) {
		t.Helper()
		got, err := io.ReadAll(Resign(iotest.OneByteReader(strings.NewReader(exampleBody(zeros, zeros, zeros, end))), exampleSeed(seed), hasTrailer))
		if err != nil || string(got) != want {
			t.Errorf("got %q: %v", strings.ReplaceAll(string(got), "aaaa", ""), err)
		}
	}
	check("4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9", false, "\r\n", exampleBody(
		"ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
		"0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
		"b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9", "\r\n"))
	for _, lineEnd := range []string{"\r\n", "\n\r\n"} { // the second is MinIO's
		trailer := "x-amz-checksum-crc32c:sOO8/Q==" + lineEnd + "x-amz-trailer-signature:"
		check("106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e", true, trailer+zeros+"\r\n\r\n", exampleBody(
			"b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
			"1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
			"2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
			trailer+"d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n\r\n"))
	}
}

func TestBadChunksNeverEndTheBody(t *testing.T) {
	head, last := "1;chunk-signature="+zeros+"\r\n", "0;chunk-signature="+zeros+"\r\n"
	for _, body := range []string{
		"", head, head + "a\r\n", head + "abc" + last, "1\r\na\r\n", "-" + head, "10000" + head, strings.Repeat("0", 5000),
		last + "more", last + strings.Repeat("\n", 5000),
	} {
		got, err := io.ReadAll(Resign(strings.NewReader(body), exampleSeed(zeros), false))
		if _, isFault := errors.AsType[BodyError](err); !isFault || bytes.Contains(got, []byte("0;chunk")) {
			t.Errorf("%.90q gave %.90q, %v", body, got, err)
		}
	}
}

func FuzzResign(f *testing.F) {
	last := "0;chunk-signature=" + zeros + "\r\n"
	f.Add("1;chunk-signature="+zeros+"\r\na\r\n"+last+"\r\n", false)
	f.Add(last+"a:b\r\nx-amz-trailer-signature:"+zeros+"\r\n\r\n", true)
	f.Fuzz(func(t *testing.T, body string, hasTrailer bool) {
		got, err := io.ReadAll(Resign(strings.NewReader(body), exampleSeed(zeros), hasTrailer))
		if len(got) > len(body) || err == nil && len(got) != len(body) {
			t.Fatalf("%d bytes became %d", len(body), len(got))
		}
		for i := range got {
			if got[i] != body[i] && !strings.ContainsRune("0123456789abcdef", rune(body[i])) {
				t.Fatalf("byte %d is of no signature, and was changed", i)
			}
		}
	})
}

func request(authorization, query string) *http.Request {
	req := &http.Request{URL: &url.URL{RawQuery: query}, Header: http.Header{}}
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
	}
	return req
}

const (
	signed    = "AWS4-HMAC-SHA256 Credential=id/20270101/us-east-1/s3/aws4_request,SignedHeaders=host;range, Signature=x"
	presigned = "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=id%2F20270101%2Fus-east-1%2Fs3%2Faws4_request" +
		"&X-Amz-Date=20270101T000000Z&X-Amz-Expires=60&X-Amz-SignedHeaders=host&X-Amz-Signature=x"
)

func TestRead(t *testing.T) {
	for _, c := range []struct{ authorization, query, refused string }{
		{signed, "a=b", ""},
		{"", presigned, ""},
		{"", "AWSAccessKeyId=id&Expires=1&Signature=x", ""},
		{signed, presigned, "more than one"},
		{signed, "a=b;c", "escape it"},
		{signed + ", Credential=other", "", "not well formed"},
		{strings.Replace(signed, "/s3/", "/s3\x1b/", 1), "", "not well formed"},
		{"", strings.Replace(presigned, "=60", "=soon", 1), "not well formed"},
		{"AWS id:x", "", "Version 4"},
		{"AWS4-ECDSA-P256-SHA256 Credential=id/20270101/s3/aws4_request", "", "4A"},
	} {
		claim, err := Read(request(c.authorization, c.query))
		if claim.KeyID != "id" || (err == nil) != (c.refused == "") || err != nil && !strings.Contains(err.Error(), c.refused) {
			t.Errorf("%+v: got %+v, %v", c, claim, err)
		}
	}
}

func TestStripKeepsTheRestOfAPresignedURL(t *testing.T) {
	req := request("", "b=%7e+&"+presigned+"&x-amz-acl=private&uploads")
	claim, _ := Read(req)
	if claim.Strip(req); req.URL.RawQuery != "b=%7e+&uploads" || req.Header.Get("X-Amz-Acl") != "private" || len(req.Header) != 1 {
		t.Errorf("left %s and %v", req.URL.RawQuery, req.Header)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(signed, "a=b")
	f.Add("", presigned)
	f.Add("", "AWSAccessKeyId=id&Expires=1")
	f.Fuzz(func(t *testing.T, authorization, query string) {
		req := request(authorization, query)
		claim, err := Read(req)
		if err != nil || claim.KeyID == "" {
			return
		}
		claim.Strip(req)
		if left, _ := Read(req); left.KeyID != "" || !isName(claim.Service) {
			t.Errorf("%+v left %+v", claim, left)
		}
	})
}

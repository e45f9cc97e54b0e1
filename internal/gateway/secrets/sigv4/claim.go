// Package sigv4 reads the AWS signature that a sandbox has put on a request, and signs the chunks of a
// streamed body anew, which AWS's library for Go does not. It runs in the supervisor; requests are hostile.
package sigv4

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	algorithm  = "AWS4-HMAC-SHA256"
	timeFormat = "20060102T150405Z"
	maxName    = 64
)

// Claim is what a request's signature says of it. The signature itself is made with
// a key that is no secret, so it proves nothing and is not checked.
type Claim struct {
	KeyID string
	// Service and Region have only lower-case letters, digits and hyphens. An old presigned URL names no region.
	Service, Region string
	// Headers are the signed ones, in lower case.
	Headers []string
	// Expires is set for a presigned URL.
	Expires time.Time
}

// KeyID returns the access key of an Authorization header in any of AWS's forms.
func KeyID(authorization string) (id string, isAWS bool) {
	scheme, rest, _ := strings.Cut(authorization, " ")
	if scheme == "AWS" {
		id, _, _ = strings.Cut(rest, ":")
		return id, true
	}
	if !strings.HasPrefix(scheme, "AWS4-") {
		return "", false
	}
	id, _, _ = strings.Cut(fields(rest).Get("Credential"), "/")
	return id, true
}

func fields(list string) url.Values {
	values := url.Values{}
	for field := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		values.Add(name, value)
	}
	return values
}

var errMalformed = errors.New("the request's AWS signature is not well formed")

// Read returns the claim of a request, or the zero Claim if it has none. With an error, KeyID may still be set.
func Read(req *http.Request) (c Claim, err error) {
	query, queryErr := url.ParseQuery(req.URL.RawQuery)
	signatures := len(req.Header["Authorization"]) + len(query["X-Amz-Credential"]) + len(query["AWSAccessKeyId"])
	authorization := req.Header.Get("Authorization")
	id, inHeader := KeyID(authorization)
	switch {
	case inHeader:
		scheme, rest, _ := strings.Cut(authorization, " ")
		f := fields(rest)
		if c, err = readScope(scheme, f.Get("Credential"), f.Get("SignedHeaders")); len(f["Credential"]) > 1 {
			err = errMalformed
		}
		c.KeyID = id
	case query.Has("X-Amz-Credential"):
		c, err = readPresigned(query)
	case query.Has("AWSAccessKeyId"): // boto3 still presigns so in the older regions
		c = Claim{KeyID: query.Get("AWSAccessKeyId"), Service: "s3"}
		var end uint64
		if end, err = strconv.ParseUint(query.Get("Expires"), 10, 40); err != nil {
			err = errMalformed
		}
		c.Expires = time.Unix(int64(end), 0)
	default:
		return c, nil
	}
	switch {
	case err != nil:
	case signatures > 1:
		err = errors.New("the request has more than one signature")
	case queryErr != nil:
		err = errors.New("the query has a bare ; or %, so it cannot be signed; escape it")
	}
	return c, err
}

func readScope(scheme, credential, headers string) (Claim, error) {
	parts := strings.Split(credential, "/")
	c := Claim{KeyID: parts[0]}
	if scheme != algorithm {
		return c, errors.New("only Signature Version 4 is signed, not version 2 or 4A; use a host of one region")
	}
	if len(parts) != 5 || !isName(parts[2]) || !isName(parts[3]) || parts[4] != "aws4_request" {
		return c, errMalformed
	}
	c.Region, c.Service, c.Headers = parts[2], parts[3], strings.Split(strings.ToLower(headers), ";")
	return c, nil
}

func isName(text string) bool {
	return text != "" && len(text) <= maxName && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

func readPresigned(query url.Values) (Claim, error) {
	c, err := readScope(query.Get("X-Amz-Algorithm"), query.Get("X-Amz-Credential"), query.Get("X-Amz-SignedHeaders"))
	if err != nil {
		return c, err
	}
	start, err := time.Parse(timeFormat, query.Get("X-Amz-Date"))
	seconds, secondsErr := strconv.ParseUint(query.Get("X-Amz-Expires"), 10, 31)
	if c.Expires = start.Add(time.Duration(seconds) * time.Second); err != nil || secondsErr != nil || c.Expires.IsZero() {
		return c, errMalformed
	}
	return c, nil
}

// Strip takes the claim's signature off req. What a presigned URL has in the place of headers goes back
// to them, as the request is signed anew in its header: no URL that works outside is ever made.
func (c Claim) Strip(req *http.Request) {
	if !c.Expires.IsZero() {
		c.stripQuery(req)
	}
	for _, name := range []string{"Authorization", "X-Amz-Date", "X-Amz-Security-Token"} {
		req.Header.Del(name)
	}
}

func (c Claim) stripQuery(req *http.Request) {
	own := []string{
		"x-amz-algorithm", "x-amz-credential", "x-amz-date", "x-amz-expires", "x-amz-signedheaders", "x-amz-signature",
		"x-amz-security-token",
	}
	if c.Region == "" {
		own = append(own, "awsaccesskeyid", "expires", "signature", "content-type", "content-md5")
	}
	var kept []string
	for pair := range strings.SplitSeq(req.URL.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		// Read has parsed both.
		name, _ = url.QueryUnescape(name)
		value, _ = url.QueryUnescape(value)
		switch name = strings.ToLower(name); {
		case slices.Contains(own, name):
		case c.Service == "s3" && strings.HasPrefix(name, "x-amz-") && isName(name):
			req.Header.Set(name, value)
		default:
			kept = append(kept, pair)
		}
	}
	req.URL.RawQuery = strings.Join(kept, "&")
}

// ToSign returns the headers that the new signature covers: AWS's own, and those that the
// client signed, but for the ones that may change on the way.
func (c Claim) ToSign(header http.Header) http.Header {
	signed := http.Header{}
	for name, values := range header {
		switch lower := strings.ToLower(name); lower {
		case "host", "content-length", "accept-encoding", "grpc-accept-encoding", "sec-websocket-extensions", "connection", "upgrade", "te":
		default:
			if strings.HasPrefix(lower, "x-amz-") || lower == "content-type" || slices.Contains(c.Headers, lower) {
				signed[name] = values
			}
		}
	}
	return signed
}

// Package message is what the broker and the cloud helper tell each other, as lines of JSON. It
// links none of the vendors' libraries, and runs on the host.
package message

import "time"

// The helper's descriptors. They are not the standard streams, which a profile's program may use to ask the user.
const (
	AnswerFD   = 3
	QuestionFD = 4
)

// Question has one field set.
type Question struct {
	// Secret names one in AWS Secrets Manager.
	Secret string `json:",omitempty"`
	// AWSProfile asks for credentials. An empty name is the caller's default.
	AWSProfile *string `json:",omitempty"`
	// Google asks for an access token.
	Google bool  `json:",omitempty"`
	Sign   *Sign `json:",omitempty"`
}

// Sign asks for the signature of a request's head.
type Sign struct {
	Keys            Keys
	Service, Region string
	Time            time.Time
	// Path and Query are escaped as they are sent.
	Method, Host, Path, Query string
	// Header has the fields to sign.
	Header      map[string][]string
	PayloadHash string
}

// Keys are AWS credentials. Of Google's, there is only the token.
type Keys struct{ ID, Secret, Token string }

// Login is a cloud's credentials, as they are now.
type Login struct {
	Keys    Keys
	Expires time.Time `json:",omitzero"` // zero if unknown
	// Region is that of an AWS profile, and QuotaProject the one that Google is to bill.
	Region, QuotaProject string
}

// Answer is what was asked for, or why there is none.
type Answer struct {
	Value  []byte // a secret may be binary
	Login  Login
	Header map[string][]string // of a signed request
	Error  string
	Absent bool
}

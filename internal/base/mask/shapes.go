package mask

import (
	"strings"
	"sync"
)

const (
	upperDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	alnum       = upperDigits + "abcdefghijklmnopqrstuvwxyz"
	urlSafe     = alnum + "-_"
	spaces      = " \t\r\n"

	// maxShape is the most that one match masks, and so the most context kept.
	maxShape = 8 << 10
)

// shape is a kind of credential: a public prefix, which stays readable, and a
// run of at least min bytes of one alphabet, which is masked.
type shape struct {
	prefix   []byte
	alphabet *[256]bool
	min      int
}

var shapes = sync.OnceValue(func() []shape {
	var all []shape
	add := func(alphabet string, least int, prefixes ...string) {
		set := new([256]bool)
		for _, b := range []byte(alphabet) {
			set[b] = true
		}
		for _, prefix := range prefixes {
			all = append(all, shape{[]byte(prefix), set, least})
		}
	}
	add(urlSafe, 32, "sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-v1-") // Anthropic, OpenAI, OpenRouter
	add(alnum, 48, "sk-")                                                            // older OpenAI keys
	add(alnum, 36, "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_")                   // GitHub, npm
	add(urlSafe, 40, "github_pat_", "pypi-AgE", "ya29.")                             // GitHub, PyPI, Google OAuth
	add(urlSafe+".", 20, "glpat-")                                                   // GitLab
	add(urlSafe, 24, "xoxb-", "xoxp-", "xoxa-", "xoxr-", "xapp-", "hvs.", "hvb.")    // Slack, Vault
	add(upperDigits, 16, "AKIA", "ASIA")                                             // AWS key ids
	add(urlSafe, 33, "AIzaSy")                                                       // Google
	add(alnum, 24, "sk_live_", "rk_live_", "whsec_")                                 // Stripe
	add(alnum, 34, "hf_")                                                            // Hugging Face
	add(upperDigits, 58, "AGE-SECRET-KEY-1")
	add(urlSafe+".", 40, ".eyJ") // the claims and signature of a JSON Web Token
	add(alnum+"+/", 40, "aws_secret_access_key = ", "aws_secret_access_key=", "AWS_SECRET_ACCESS_KEY=")
	for _, kind := range []string{"", "RSA ", "EC ", "DSA ", "OPENSSH ", "ENCRYPTED "} {
		add(alnum+`+/=\`+spaces, 48, "BEGIN "+kind+"PRIVATE KEY-----")
	}
	return all
})

// HasShape reports whether a text contains a credential of a known shape.
func HasShape(text string) bool {
	const shortest = 20 // an AWS key id
	if len(text) < shortest {
		return false
	}
	out := []byte(text)
	Shapes([]byte(text), out)
	return string(out) != text
}

// Shapes masks in out, a copy of raw, every credential of a known shape.
func Shapes(raw, out []byte) Tail {
	t := Tail{Wait: len(raw), Keep: len(raw)}
	for _, s := range shapes() {
		t.Keep = min(t.Keep, partialStart(raw, s.prefix))
		end := 0 // how far the alphabet is known to run, so that no byte is read twice
		masked := 0
		for at := range Occurrences(raw, s.prefix) {
			body := at + len(s.prefix)
			end = max(end, body)
			for end < len(raw) && end-body < maxShape && s.alphabet[raw[end]] {
				end++
			}
			long := end-body >= s.min
			if long {
				maskBody(raw, out, max(body, masked), end)
				masked = end
			}
			if end == len(raw) && end-body < maxShape {
				t.Keep = min(t.Keep, at)
				if !long {
					t.Wait = min(t.Wait, body)
				}
			}
		}
	}
	return t
}

// maskBody leaves white space and backslash escapes, so that a key in PEM form
// keeps its lines and JSON that quotes one stays JSON.
func maskBody(raw, out []byte, from, to int) {
	for i := from; i < to; i++ {
		if raw[i] != '\\' && raw[i-1] != '\\' && strings.IndexByte(spaces, raw[i]) < 0 {
			out[i] = maskByte
		}
	}
}

// Package credential knows a key file by its content, and takes the secrets out of a settings file.
// It is pure, and runs on the host and in the jails that serve files.
package credential

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"unicode"

	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// A file of a hide.Unknown name is examined if its size is within these.
const (
	MinExamined = 20
	MaxExamined = 16 << 10
)

// signs are texts that a kind of key file always has together. The first is the rarest.
var signs = [][]string{
	{"PuTTY-User-Key-File-", "Private-Lines:"},
	{"AGE-SECRET-KEY-1"},
	{"PrivateKey", "[Interface]"},           // WireGuard
	{"kind: Config", "\nusers:", "-data: "}, // Kubernetes
	{"kind: Config", "\nusers:", " token: "},
	{"_secret_access_key", "aws_access_key_id"},
	{"Secret access key", "Access key ID"},
}

// jsonSigns are for a file that starts with a brace.
var jsonSigns = [][]string{
	{`"kty"`, `"d"`}, // a JSON Web Key
	{`"client_secret"`, `"client_id"`, `"token_uri"`},
	{`"authorized_user"`, `"refresh_token"`},
	{`"SecretAccessKey"`, `"AccessKeyId"`},
	{`"clientSecret"`, `"tenantId"`},
	{`"terraform_version"`, `"lineage"`},
}

// ByContent classes a small file whose name says nothing.
func ByContent(data []byte) hide.Class {
	hasAll := func(texts []string) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !bytes.Contains(data, []byte(text)) })
	}
	start := bytes.TrimLeft(data, "\ufeff \t\r\n")
	switch {
	case hasPrivateKey(data), isBinaryKey(data):
		return hide.Secret
	case bytes.HasPrefix(start, []byte("{")):
		if slices.ContainsFunc(jsonSigns, hasAll) {
			return hide.Secret
		}
	case bytes.HasPrefix(start, []byte("[core]")): // a copy of git's settings, or its lock file
		return hide.Settings
	case slices.ContainsFunc(signs, hasAll), isOneLogin(bytes.TrimSpace(start)), isEnvironment(start), isKubernetesSecret(data):
		return hide.Secret
	}
	return hide.Ordinary
}

// hasPrivateKey finds a block of PEM, OpenSSH or PGP, also one that is quoted in JSON.
func hasPrivateKey(data []byte) bool {
	const label, shortest = "PRIVATE KEY", 64
	first := bytes.Index(data, []byte(label))
	return first >= 0 && bytes.Contains(data, []byte("BEGIN ")) && bytes.Contains(data, []byte("END ")) &&
		bytes.LastIndex(data, []byte(label))-first > shortest && bytes.Contains(data, []byte("----"))
}

// isBinaryKey knows Java's key stores, and DER that starts with a version number as keys and PKCS #12 do and certificates do not.
func isBinaryKey(data []byte) bool {
	if len(data) < MinExamined || data[0] != 0x30 {
		return bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")) || bytes.HasPrefix(data, []byte("\xce\xce\xce\xce"))
	}
	head, length := 2, int(data[1])
	switch data[1] {
	case 0x81:
		head, length = 3, int(data[2])
	case 0x82:
		head, length = 4, int(binary.BigEndian.Uint16(data[2:]))
	}
	return head+length == len(data) && data[head] == 2 && data[head+1] == 1 && data[head+2] <= 3
}

// isOneLogin knows a file that is a token of a known shape, a URL with a password, or an entry of a netrc.
func isOneLogin(text []byte) bool {
	if bytes.HasPrefix(text, []byte("machine ")) {
		return bytes.Contains(text, []byte("password "))
	}
	const longest = 4 << 10
	if len(text) > longest || bytes.IndexByte(text, '\n') >= 0 || bytes.ContainsAny(text, " \t\x00\"") {
		return false
	}
	return mask.HasShape(string(text)) || bytes.Contains(text, []byte("://")) && len(urlSecrets(string(text))) > 0
}

// isEnvironment knows a file of nothing but assignments to variables, of which one is a credential.
func isEnvironment(data []byte) bool {
	var assignments [][]byte
	for line := range bytes.Lines(data) {
		line = bytes.TrimPrefix(bytes.TrimSpace(line), []byte("export "))
		if len(line) == 0 || line[0] == '#' {
			continue
		}
		if rest := bytes.TrimLeft(line, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"); len(rest) == 0 || rest[0] != '=' {
			return false
		}
		assignments = append(assignments, line)
	}
	return slices.ContainsFunc(assignments, func(line []byte) bool {
		return slices.ContainsFunc(secretsIn(string(line)), func(s span) bool { return isNoWord(string(line[s.from:s.to])) })
	})
}

// isNoWord tells a secret from the likes of PAD_TOKEN=endoftext.
func isNoWord(value string) bool {
	const shortest, longestWord = 6, 20
	mixed := strings.ContainsFunc(value, unicode.IsLetter) && strings.ContainsFunc(value, unicode.IsDigit)
	return len(value) > longestWord || len(value) >= shortest && mixed
}

// isKubernetesSecret leaves out templates, and manifests that only refer to a secret.
func isKubernetesSecret(data []byte) bool {
	before, after, found := bytes.Cut(data, []byte("kind: Secret"))
	return found && (len(before) == 0 || before[len(before)-1] == '\n') && len(after) > 0 && unicode.IsSpace(rune(after[0])) &&
		(bytes.Contains(data, []byte("\ndata:")) || bytes.Contains(data, []byte("\nstringData:"))) && !bytes.Contains(data, []byte("{{"))
}

// IsPublic reports whether a file is certificates or public keys in PEM form, and no private key.
func IsPublic(data []byte) bool {
	blocks := strings.Split(string(data), "-----BEGIN ")[1:]
	return len(blocks) > 0 && !bytes.Contains(data, []byte("PRIVATE")) && !slices.ContainsFunc(blocks, func(block string) bool {
		label, _, _ := strings.Cut(block, "-----")
		return !strings.Contains(label, "CERTIFICATE") && !strings.Contains(label, "PUBLIC KEY") &&
			!strings.HasSuffix(label, "PARAMETERS") && label != "X509 CRL"
	})
}

package credential

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

var anyPlaceholder = regexp.MustCompile(`[0-9a-f]{16}` + FileMark)

func TestRedact(t *testing.T) {
	const token = "0123456789abcdef0123456789abcdef"
	for _, c := range []struct{ text, shown, logins string }{
		{"url = https://me:p%40ss@git.test/x", "url = https://me:*@git.test/x", "p@ss https://git.test"},
		{"url = https://me:p@ss@git.test:8443/x", "url = https://me:*@git.test:8443/x", "p@ss https://git.test:8443"},
		{"url = https://" + token + ":x-oauth-basic@git.test", "url = https://*:*@git.test", token + " https://git.test x-oauth-basic https://git.test"},
		{"[http \"https://a.test/\"]\n\textraheader = Authorization: Bearer pass", "[http \"https://a.test/\"]\n\textraheader = Authorization: Bearer *", "pass https://a.test"},
		{"[http]\n\textraheader = PRIVATE-TOKEN: pass", "[http]\n\textraheader = PRIVATE-TOKEN: *", "pass "},
		{"\ufeff//r.test/npm/:_authToken = pass \r\n", "\ufeff//r.test/npm/:_authToken = * \r\n", "pass https://r.test"},
		{"@a:registry=http://r.test:81/\n//r.test:81/:_authToken='pass'", "@a:registry=http://r.test:81/\n//r.test:81/:_authToken='*'", "pass http://r.test:81"},
		{"@a:registry=https://a.test\n_authToken=pass", "@a:registry=https://a.test\n_authToken=*", "pass "},
		{"registry=https://a.test\n# _authToken=pass", "registry=https://a.test\n# _authToken=*", "pass "},
		{"httpProxy: http://p.test\nnpmAuthToken: pass", "httpProxy: http://p.test\nnpmAuthToken: *", "pass "},
		{"[a]\nrepository = https://a.test\n[b]\npassword = pa ss", "[a]\nrepository = https://a.test\n[b]\npassword = *", "pa ss "},
		{"[b]\npassword: pass\nrepository: https://b.test/up", "[b]\npassword: *\nrepository: https://b.test/up", "pass https://b.test"},
		{`BUNDLE_GEMS__A___B__TEST: "me:pass"`, `BUNDLE_GEMS__A___B__TEST: "me:*"`, "pass https://gems.a-b.test"},
		{`{"a":{"token":"pa\"ss"},"b":{"apiKey":"word"}}`, `{"a":{"token":"*"},"b":{"apiKey":"*"}}`, `pa\"ss  word `},
		{`"args": ["--token", "pass", "--api-key=word"]`, `"args": ["--token", "*", "--api-key=*"]`, "pass  word "},
		{"url = https://a.test/x?access_token=pass&b=c", "url = https://a.test/x?access_token=*&b=c", "pass https://a.test"},
		{"<password>\n  pass\n</password>\n<id>a</id>", "<password>\n  *\n</password>\n<id>a</id>", "pass "},
		{"<password><![CDATA[p<s]]></password>", "<password><![CDATA[*]]></password>", "p<s "},
		{"gpr.key=" + token + "\nnexusPass=$Zq8x", "gpr.key=*\nnexusPass=*", token + "  $Zq8x "},
		{"password: |\n  one\n\n  two\nuser: me", "password: |\n  *\n\n  *\nuser: me", "one  two "},
		{"token = \"\"\"\none\n\"\"\"\nuser = 'me'", "token = \"\"\"\n*\n\"\"\"\nuser = 'me'", "one "},
		{"password=one\\\n  two\nuser=me", "password=*\\\n  *\nuser=me", "one  two "},
		{"key = \"-----BEGIN PRIVATE KEY-----\none\n-----END PRIVATE KEY-----\"", "key = \"-----BEGIN PRIVATE KEY-----\n*\n-----END PRIVATE KEY-----\"", "one "},
	} {
		r, _ := Redact("name", []byte(c.text), nil)
		var logins []string
		for _, login := range r.Logins {
			logins = append(logins, login.Value, login.Address)
		}
		if shown := anyPlaceholder.ReplaceAllString(string(r.Text), "*"); shown != c.shown || strings.Join(logins, " ") != c.logins {
			t.Errorf("%q is shown as %q, with the logins %q", c.text, shown, logins)
		}
		if again, _ := Redact("name", []byte(c.text), []byte(c.text)); len(again.Logins) > 0 {
			t.Errorf("%q is changed although it is committed", c.text)
		}
	}
}

func TestRedactLeavesOrdinarySettings(t *testing.T) {
	const text = `[core]
	sshCommand = ssh -i ~/.ssh/key
[remote "auth"]
	url = https://me@bitbucket.org/me/token.git
	pushurl = ssh://git@git.test:2222/me/auth
	fetch = +refs/heads/auth:refs/remotes/origin/auth
[branch "fix/password"]
	merge = refs/heads/fix/password
[credential]
	helper = store
[user]
	signingkey = 0123456789ABCDEF
always-auth=true
jsonwebtoken=0.11.5
cache.key=linux
sslKey = /home/me/certs/client-2026.key
registry=https://r.test:8443/@scope/
//r.test/:_authToken=${NPM_TOKEN}
password = {{ vault_password }}
"maxToken": 4096,
"auth": {
"apiKeyHelper": "get-key",
<password>${env.PASSWORD}</password>
BUNDLE_BUILD__NOKOGIRI: "--use-system-libraries"
`
	if r, _ := Redact("name", []byte(text), nil); string(r.Text) != text {
		t.Errorf("got\n%s", r.Text)
	}
}

// Tools decode these, and send the login in a header of their own making.
func TestRedactKeepsAnEncoding(t *testing.T) {
	for before, login := range map[string]string{"_password=": "", `"auth": `: "me:", "extraheader = AUTHORIZATION: basic ": "me:"} {
		r, _ := Redact("name", []byte(before+base64.StdEncoding.EncodeToString([]byte(login+"pass"))), nil)
		decoded, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(string(r.Text), before))
		if err != nil || len(r.Logins) != 1 || r.Logins[0].Value != "pass" || string(decoded) != login+r.Logins[0].Placeholder {
			t.Errorf("%s: got %q, which is %q", before, r.Text, decoded)
		}
	}
}

func TestAPlaceholderSaysNothingOfItsSecret(t *testing.T) {
	shown := func(name, text string) string {
		r, _ := Redact(name, []byte(text), nil)
		return r.Logins[0].Placeholder
	}
	if shown("a", "token=one") != shown("a", "x=y\ntoken=other") || shown("a", "token=one") == shown("b", "token=one") {
		t.Error("a placeholder depends on more or less than its file and line")
	}
}

func TestRedactGivesUpOnAFloodOfSecrets(t *testing.T) {
	for _, one := range []string{"token=pass\n", `"token":"pass",`, "https://a:b@c "} {
		if _, ok := Redact("name", []byte(strings.Repeat(one, maxSecrets)), nil); !ok {
			t.Errorf("%d of %q are refused", maxSecrets, one)
		}
		if _, ok := Redact("name", []byte(strings.Repeat(one, MaxSettings/len(one))), nil); ok {
			t.Errorf("a file full of %q is taken", one)
		}
	}
}

func TestReferencesDoNotUseUpTheSearchOfALine(t *testing.T) {
	for references, taken := range map[int]bool{maxSecrets - 1: true, maxSecrets + 1: false} {
		r, ok := Redact("name", []byte(strings.Repeat(`"token":"${TOKEN}",`, references)+`"password":"made-up"`), nil)
		if ok != taken || bytes.Contains(r.Text, []byte("made-up")) {
			t.Errorf("after %d references: taken is %t, with %d logins", references, ok, len(r.Logins))
		}
	}
}

func TestRestore(t *testing.T) {
	r, _ := Redact("name", []byte("a=b\n//r.test/:_authToken=pass"), nil)
	shown := string(r.Text)
	if got, err := r.Restore([]byte("c=d\r\n" + shown + "\r\ne=f")); err != nil || string(got) != "c=d\r\na=b\n//r.test/:_authToken=pass\r\ne=f" {
		t.Errorf("got %q, %v", got, err)
	}
	for _, edited := range []string{"a=b\n", shown + "\n" + shown, strings.Replace(shown, "r.test", "evil.test", 1), shown + "\nx=" + r.Logins[0].Placeholder} {
		if got, err := r.Restore([]byte(edited)); !errors.Is(err, ErrCredentialChanged) {
			t.Errorf("%q gives %q, %v", edited, got, err)
		}
	}
}

func TestByContent(t *testing.T) {
	block := func(label string) string {
		return fmt.Sprintf("-----BEGIN %s-----\n%s\n-----END %[1]s-----\n", label, strings.Repeat("A", 64))
	}
	for want, texts := range map[hide.Class][]string{
		hide.Secret: {
			block("CERTIFICATE") + block("EC PRIVATE KEY"), block("PGP PRIVATE KEY BLOCK"), "\x30\x16\x02\x01\x00" + strings.Repeat("x", 19),
			"ghp_" + strings.Repeat("a", 36) + "\r\n", "\ufeffexport DB_PASSWORD='a b 123'\r\n", "kind: Secret\r\ndata:\r\n  a: b\r\n", "machine a.test login me password pass", "https://me:pass@a.test\n",
		},
		hide.Settings: {"[core]\n\tbare = true\n"},
		hide.Ordinary: {
			block("CERTIFICATE"), block("PUBLIC KEY"), "Paste the text that starts with -----BEGIN PRIVATE KEY-----.", "\x30\x16\x30\x01\x00" + strings.Repeat("x", 19),
			"PAD_TOKEN=endoftext\n", "kind: Secret\ndata:\n  a: {{ .b }}\n", "PORT=80\nAPI_KEY=\nTOKEN=${OTHER}\n", "TOKEN=x\nall:\n\techo $(TOKEN)\n", `{"client_secret": "Client secret"}`, "https://a.test/readme", strings.Repeat("0", 40),
		},
	} {
		for _, text := range texts {
			if got := ByContent([]byte(text)); got != want {
				t.Errorf("%q is of class %d, not %d", text, got, want)
			}
		}
	}
	if !IsPublic([]byte(block("CERTIFICATE"))) || IsPublic([]byte(block("CERTIFICATE")+block("OpenVPN Static key V1"))) || IsPublic([]byte("text")) {
		t.Error("only certificates and public keys are public")
	}
}

// A sandbox can write the files that these read, in a folder that is written through.
func FuzzRedact(f *testing.F) {
	for _, seed := range []string{"a=b\n//r.test/:_authToken=pass\n", "password: |\n x\n", "<name>token</name>\n<value>\n", "token=\"\\", "\"--token\",\n'"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		ByContent(data)
		IsPublic(data)
		MaskLog(data)
		r, ok := Redact("name", data, nil)
		if back, err := r.Restore(r.Text); ok && !bytes.Contains(data, []byte(Mark)) && (err != nil || !bytes.Equal(back, data)) {
			t.Errorf("%q comes back as %q, %v", r.Text, back, err)
		}
	})
}

package secrets

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// cloudHome is a caller whose libraries can reach only loopback.
type cloudHome struct {
	*testing.T
	dir string
	env Environ
}

func newCloudHome(t *testing.T) *cloudHome {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	nowhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("a library tried to reach %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(nowhere.Close)
	return &cloudHome{t, dir, Environ{
		"HOME=" + dir, "PATH=" + os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST=" + nowhere.Listener.Addr().String(),
		"HTTP_PROXY=" + nowhere.URL, "HTTPS_PROXY=" + nowhere.URL,
		"GORACE=atexit_sleep_ms=0", // or the race detector adds a second to each helper
	}}
}

func (h *cloudHome) write(name, text string) string {
	name = filepath.Join(h.dir, name)
	if os.MkdirAll(filepath.Dir(name), 0o700) != nil || os.WriteFile(name, []byte(text), 0o600) != nil {
		h.Fatal("cannot write", name)
	}
	return name
}

func (h *cloudHome) config(from string) Config {
	return configFor(h, h.env, func(s *policy.Secret) {
		if _, signs := s.AWSProfile(); signs {
			s.Services = []string{"s3"}
		}
	}, "AWS_ACCESS_KEY_ID="+from)
}

func (h *cloudHome) refuses(from, want string) {
	h.Helper()
	if _, err := start(h, h.config(from)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "real-") {
		h.Errorf("got %v, want %q", err, want)
	}
}

// signedWith returns the session token that api.test gets.
func (b *Broker) signedWith(payload string) (string, error) {
	req := httptest.NewRequest(http.MethodGet, "https://api.test/", nil)
	req.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential="+b.inside("AWS_ACCESS_KEY_ID")+"/20270101/us-east-1/s3/aws4_request")
	req.Header.Set(payloadHeader, payload)
	signing, err := b.Signing(req, "api.test", 443, true)
	if err == nil {
		err = signing.Sign(req)
	}
	return req.Header.Get("X-Amz-Security-Token"), err
}

func (b *Broker) expectToken(t *testing.T, want string) {
	t.Helper()
	if got, err := b.signedWith("UNSIGNED-PAYLOAD"); got != want || err != nil || b.values.String(want) == want {
		t.Errorf("signed with %q, and want %q, masked: %v", got, want, err)
	}
}

// age moves the end of the first secret's credentials to a time from now, as if they had been in use since.
func (b *Broker) age(left time.Duration) {
	l := b.secrets[0].cloud
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current.Expires, l.tried = time.Now().Add(left), time.Time{}
}

func TestAWSCredentialsAreRenewed(t *testing.T) {
	h := newCloudHome(t)
	issue := func(token string) string {
		return h.write("issued", fmt.Sprintf(`{"Version":1,"AccessKeyId":"id","SecretAccessKey":"real-secret-key-0123","SessionToken":%q,`+
			`"Expiration":%q}`, token, time.Now().Add(time.Hour).Format(time.RFC3339)))
	}
	h.write(".aws/config", "[profile work]\r\ncredential_process = cat "+issue("real-session-token-1")+"\r\n")
	b := mustOpen(t, h.config("login:aws#work"))
	issue("real-session-token-2")
	b.expectToken(t, "real-session-token-1")

	b.age(time.Minute * 4) // no request waits
	b.expectToken(t, "real-session-token-1")
	b.secrets[0].cloud.wait()
	b.expectToken(t, "real-session-token-2")

	h.write("issued", "real-secret-key-0123, but no JSON")
	b.age(time.Second * 20)
	b.expectToken(t, "real-session-token-2")
	b.age(-time.Hour)
	if _, err := b.signedWith("UNSIGNED-PAYLOAD"); err == nil || !strings.Contains(b.events(audit.Alert)[0].Reason, "not the JSON") {
		t.Errorf("expired credentials gave %v", err)
	}
	h.refuses("login:aws#work", "not the JSON")

	issue("real-session-token-3")
	b.age(-time.Hour)
	b.expectToken(t, "real-session-token-3")
	if got := b.values.String("real-session-token-1 real-session-token-2 real-secret-key-0123"); strings.Count(got, "real") != 1 ||
		!strings.Contains(got, "token-2") {
		t.Errorf("only what has expired should show in %q", got)
	}
}

func TestAWSKeysFollowTheirFile(t *testing.T) {
	h := newCloudHome(t)
	const keys = "[default]\naws_access_key_id = id\naws_secret_access_key = real-secret-key-0123\naws_session_token = "
	h.write(".aws/credentials", keys+"real-session-token-1")
	b := mustOpen(t, h.config("login:aws"))
	b.expectToken(t, "real-session-token-1")
	if text, err := b.Conceal("real-secret-key-0123 real-session-token-1"); err != nil || strings.Count(text, Mark) != 2 {
		t.Errorf("the sandbox would get %q: %v", text, err)
	}
	h.write(".aws/credentials", keys+"real-session-token-two")
	_ = b.signer.helper.cmd.Process.Kill() // and another takes its place
	b.expectToken(t, "real-session-token-two")

	if _, err := b.signedWith("STREAMING-AWS4-HMAC-SHA256-EVENTS"); err == nil || !strings.Contains(err.Error(), "cannot be signed") {
		t.Errorf("a stream of events gave %v", err)
	}
	if sent, err := b.sent("AWS_ACCESS_KEY_ID"); sent != b.inside("AWS_ACCESS_KEY_ID") || err != nil {
		t.Errorf("the placeholder in another header became %q: %v", sent, err)
	}
	b.RevokeAll()
	if _, err := b.signedWith("UNSIGNED-PAYLOAD"); err == nil || !strings.Contains(err.Error(), "revoked") {
		t.Errorf("after a revocation: %v", err)
	}
}

func TestAProfilesProgramIsNeverTheProjects(t *testing.T) {
	h := newCloudHome(t)
	for dir, token := range map[string]string{"project/bin": "the-projects-token", "bin": "real-session-token-in-"} {
		script := `#!/bin/sh` + "\n" + `printf '{"Version":1,"AccessKeyId":"id","SecretAccessKey":"key","SessionToken":"%s"}' ` + token + "$(pwd)"
		if err := os.Chmod(h.write(dir+"/issue", script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	h.write(".aws/config", "[default]\ncredential_process = issue\n")
	h.env = append(h.env, "WORKSPACE="+h.dir+"/project", fmt.Sprintf("PATH=%s/project/bin:%[1]s/bin:/usr/bin:/bin", h.dir))
	mustOpen(t, h.config("login:aws")).expectToken(t, "real-session-token-in-/")
}

func TestALocalServersKeysAreNotMasked(t *testing.T) {
	h := newCloudHome(t)
	h.env = append(h.env, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=minioadmin", "AWS_SESSION_TOKEN=test")
	const file = "a test of minioadmin"
	if got := mustOpen(t, h.config("login:aws")).values.String(file); got != file {
		t.Error(got)
	}
}

func TestAWSSingleSignOn(t *testing.T) {
	portal := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Amz-Sso_bearer_token") != "real-sso-token" || r.FormValue("role_name") != "dev" {
			t.Errorf("the portal got %s", r.URL)
		}
		fmt.Fprintf(w, `{"roleCredentials":{"accessKeyId":"id","secretAccessKey":"real-secret-key-0123",`+
			`"sessionToken":"real-session-token-1","expiration":%d}}`, time.Now().Add(time.Hour).UnixMilli())
	}))
	defer portal.Close()
	h := newCloudHome(t)
	h.env = append(h.env, "AWS_ENDPOINT_URL="+portal.URL, "AWS_PROFILE=work")
	h.write(".aws/config", "[profile work]\nsso_session = corp\nsso_account_id = 123456789012\nsso_role_name = dev\n"+
		"[sso-session corp]\nsso_region = us-east-1\nsso_start_url = https://corp.test/start\n")
	h.refuses("login:aws", "aws sso login --profile work")
	h.write(fmt.Sprintf(".aws/sso/cache/%x.json", sha1.Sum([]byte("corp"))),
		fmt.Sprintf(`{"accessToken":"real-sso-token","expiresAt":%q}`, time.Now().Add(time.Hour).UTC().Format(time.RFC3339)))
	mustOpen(t, h.config("login:aws")).expectToken(t, "real-session-token-1")
}

func TestCloudCredentialsThatCannotBeUsed(t *testing.T) {
	h := newCloudHome(t)
	h.refuses("login:aws", "no AWS credentials")
	h.refuses("login:aws#typo", "typo")
	const keys = "aws_access_key_id = id\naws_secret_access_key = real-secret-key-0123\n"
	h.write(".aws/config", "[default]\n"+keys+"[profile mfa]\nsource_profile = default\nrole_arn = arn:aws:iam::1:role/r\nmfa_serial = x\n")
	h.refuses("login:aws#mfa", "export-credentials")

	h.env = append(h.env, "WORKSPACE="+filepath.Dir(h.write("project/readme", "")))
	mustOpen(t, h.config("login:aws"))
	h.env = append(h.env, "AWS_SHARED_CREDENTIALS_FILE="+h.dir+"/project/keys")
	h.refuses("login:aws", "the sandbox could write")
	h.write("project/keys", "[default]\n"+keys)
	h.refuses("login:aws", "the sandbox can read")

	h.env = append(h.env, "GOOGLE_APPLICATION_CREDENTIALS="+h.dir+"/google.json")
	h.refuses("login:google", "google.json does not exist")
	h.write("google.json", "real-, but no JSON")
	h.refuses("login:google", "application-default login")
}

func TestGoogleTokensAreRenewed(t *testing.T) {
	var issued atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("assertion") == "" {
			t.Errorf("the token server got %v", r.Form)
		}
		fmt.Fprintf(w, `{"access_token":"real-token-%d","token_type":"Bearer","expires_in":3599}`, issued.Add(1))
	}))
	defer server.Close()
	key, _ := rsa.GenerateKey(rand.Reader, 1024)
	h := newCloudHome(t)
	h.env = append(h.env, "CLOUDSDK_CONFIG="+h.dir)
	h.write("application_default_credentials.json", fmt.Sprintf(`{"type":"service_account","client_email":"a@b.test","token_uri":%q,"private_key":%q}`,
		server.URL, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	b := mustOpen(t, configFor(t, h.env, nil, "T=login:google"))
	for _, want := range []string{"real-token-1", "real-token-2"} {
		req := bearing("")
		req.Header.Set("Authorization", "Bearer "+b.inside("T"))
		if err := b.Swap(req, "api.test", 443, true); err != nil || req.Header.Get("Authorization") != "Bearer "+want || b.values.String(want) == want {
			t.Errorf("sent %v, and want %s, masked: %v", req.Header, want, err)
		}
		b.age(0)
	}
}

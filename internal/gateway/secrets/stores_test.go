//go:build integration

package secrets

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + what)
		}
	}
}

// serve starts a server on a free port of loopback, which takes the place of PORT.
func serve(t *testing.T, program string, args ...string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().(*net.TCPAddr)
	listener.Close()
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "PORT", fmt.Sprint(address.Port))
	}
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true"}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	eventually(t, program+" listens", func() bool {
		conn, err := net.Dial("tcp", address.String())
		return err == nil && conn.Close() == nil
	})
	return "http://" + address.String()
}

func startMoto(t *testing.T) string { return serve(t, "moto_server", "-H", "127.0.0.1", "-p", "PORT") }

func send(t *testing.T, method, url, body string, headers ...string) (int, string) {
	t.Helper()
	req, _ := http.NewRequest(method, url, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	reply, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(reply)
}

func expectRefusals(t *testing.T, env Environ, cases map[string]string) {
	t.Helper()
	for from, want := range cases {
		if _, err := Open(t.Context(), configFor(t, env, nil, "T="+from)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", from, err)
		}
	}
}

func TestAWSSecretsManager(t *testing.T) {
	moto := startMoto(t)
	env := Environ{
		"AWS_ENDPOINT_URL=" + moto, "AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
		"AWS_EC2_METADATA_DISABLED=true", "HOME=" + t.TempDir(),
	}
	// The process's own settings would fail.
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": moto, "AWS_REGION": "eu-west-1", "AWS_PROFILE": "absent", "AWS_EC2_METADATA_DISABLED": "true", "HOME": t.TempDir(),
	} {
		t.Setenv(name, value)
	}
	for _, secret := range []string{
		`{"Name":"plain","SecretString":"plain-value"}`,
		`{"Name":"app/keys","SecretString":"{\"api\":\"json-value\",\"pin\":123456}"}`,
	} {
		if status, reply := send(t, "POST", moto, secret, "X-Amz-Target", "secretsmanager.CreateSecret", "Content-Type", "application/x-amz-json-1.1",
			"Authorization", "AWS4-HMAC-SHA256 Credential=test/20300101/us-east-1/secretsmanager/aws4_request, SignedHeaders=host, Signature=0"); status != 200 {
			t.Fatal(reply)
		}
	}
	b := mustOpen(t, configFor(t, env, nil, "A=aws:plain", "B=aws:app/keys#api", "C=aws:app/keys#pin"))
	b.expect(t, "A", "plain-value")
	b.expect(t, "B", "json-value")
	b.expect(t, "C", "123456")
	if b := mustOpen(t, configFor(t, env, func(s *policy.Secret) { s.Optional = true }, "A=aws:nothing")); len(b.Env()) > 0 {
		t.Errorf("an absent secret gave %q", b.Env())
	}
	expectRefusals(t, env, map[string]string{
		"aws:nothing":    "has no secret nothing in us-east-1",
		"aws:app/keys#x": "the fields are api, pin",
		"aws:plain#x":    "not a JSON object",
	})
}

const dynamic = "T=vault:aws/creds/app#secret_key"

func TestVault(t *testing.T) {
	if dir := os.Getenv("CRASH_IN"); dir != "" {
		config := configFor(t, os.Environ(), nil, dynamic)
		config.LeaseDir = dir
		mustOpen(t, config)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	// Vault's AWS engine issues real leases, on users that it makes in moto.
	moto := startMoto(t)
	address := serve(t, "vault", "server", "-dev", "-dev-no-store-token", "-dev-root-token-id=root-token", "-dev-listen-address=127.0.0.1:PORT")
	env := Environ{"VAULT_ADDR=" + address, "VAULT_TOKEN=root-token"}
	call := func(t *testing.T, method, path, body string) (int, string) {
		return send(t, method, address+"/v1/"+path, body, "X-Vault-Token", "root-token")
	}
	write := func(t *testing.T, path, body string) {
		t.Helper()
		if status, reply := call(t, "POST", path, body); status >= 300 {
			t.Fatal(path, reply)
		}
	}
	leased := func(t *testing.T) bool {
		status, _ := call(t, "LIST", "sys/leases/lookup/aws/creds/app", "")
		return status == http.StatusOK
	}
	anyRenewed := func(t *testing.T) bool {
		var leases struct{ Data struct{ Keys []string } }
		_, reply := call(t, "LIST", "sys/leases/lookup/aws/creds/app", "")
		_ = json.Unmarshal([]byte(reply), &leases) // with no lease, there is no list
		return slices.ContainsFunc(leases.Data.Keys, func(key string) bool {
			_, reply := call(t, "POST", "sys/leases/lookup", `{"lease_id":"aws/creds/app/`+key+`"}`)
			return strings.Contains(reply, `"last_renewal":"`)
		})
	}
	released := func(t *testing.T) { eventually(t, "no lease is left", func() bool { return !leased(t) }) }
	eventually(t, "Vault is ready", func() bool {
		status, _ := call(t, "POST", "secret/data/app", `{"data":{"key":"version-two"}}`)
		return status == http.StatusOK
	})
	write(t, "sys/mounts/old", `{"type":"kv"}`)
	write(t, "old/app", `{"key":"version-one"}`)
	write(t, "sys/mounts/aws", `{"type":"aws"}`)
	write(t, "aws/config/root", fmt.Sprintf(`{"access_key":"test","secret_key":"test","region":"us-east-1","iam_endpoint":%q,"sts_endpoint":%[1]q}`, moto))
	write(t, "aws/roles/app", `{"credential_type":"iam_user","policy_document":"{\"Version\":\"2012-10-17\",\"Statement\":[{\"Effect\":\"Allow\",\"Action\":\"s3:*\",\"Resource\":\"*\"}]}"}`)
	write(t, "aws/config/lease", `{"lease":"1h","lease_max":"1h"}`)

	t.Run("KV", func(t *testing.T) {
		b := mustOpen(t, configFor(t, env, nil, "A=vault:secret/app#key", "B=vault:secret/data/app#key", "C=vault:old/app#key"))
		b.expect(t, "A", "version-two")
		b.expect(t, "B", "version-two")
		b.expect(t, "C", "version-one")
		expectRefusals(t, env, map[string]string{"vault:secret/none#key": "has nothing at secret/data/none", "vault:secret/app#x": "the fields are key"})
		expectRefusals(t, append(env, "VAULT_TOKEN=wrong"), map[string]string{"vault:secret/app#key": "vault login"})
	})
	t.Run("revoked at the end", func(t *testing.T) {
		config := configFor(t, env, nil, dynamic, "ID=vault:aws/creds/app#access_key")
		b := mustOpen(t, config)
		if err := Sweep(t.Context(), config.LeaseDir, env); err != nil || !leased(t) || len(b.vault.journal.file.Leases) != 1 {
			t.Fatalf("a live run has %+v after a sweep: %v", b.vault.journal.file, err)
		}
		err := b.Close(t.Context())
		if left, _ := os.ReadDir(config.LeaseDir); err != nil || len(left) != 0 {
			t.Errorf("left %v: %v", left, err)
		}
		released(t)
	})
	t.Run("revoked when the start fails", func(t *testing.T) {
		if _, err := Open(t.Context(), configFor(t, env, nil, dynamic, "Z=env:NOPE")); err == nil {
			t.Error("it started")
		}
		released(t)
	})
	t.Run("revoked at its ttl", func(t *testing.T) {
		mustOpen(t, configFor(t, env, func(s *policy.Secret) { s.TTL = policy.Duration(time.Second) }, dynamic))
		released(t)
	})
	t.Run("revoked after a crash", func(t *testing.T) {
		dir := t.TempDir()
		child := exec.Command(os.Args[0], "-test.run=^TestVault$")
		child.Env = append(env, "CRASH_IN="+dir, "TMPDIR="+t.TempDir())
		if err := child.Run(); err == nil || err.Error() != "signal: killed" {
			t.Fatal(err)
		}
		if err := Sweep(t.Context(), dir, append(env, "VAULT_ADDR="+moto)); err != nil || !leased(t) {
			t.Fatalf("a sweep set up for another Vault: %v", err)
		}
		err := Sweep(t.Context(), dir, env)
		if left, _ := os.ReadDir(dir); err != nil || len(left) != 0 {
			t.Errorf("left %v: %v", left, err)
		}
		released(t)
	})
	t.Run("renewed, then replaced", func(t *testing.T) {
		// Vault's clock is real. A machine that stalls for half of a lease misses the renewal, and gets a longer one.
		var err error
		for seconds := 4; seconds <= 16; seconds *= 2 {
			write(t, "aws/config/lease", fmt.Sprintf(`{"lease":"%ds","lease_max":"%ds"}`, seconds, 2*seconds+1))
			b := mustOpen(t, configFor(t, env, nil, dynamic))
			var first, now string
			first, err = b.sent("T")
			renewed := false
			eventually(t, "the value changes", func() bool {
				renewed = renewed || anyRenewed(t)
				if err == nil {
					now, err = b.sent("T")
				}
				return err != nil || now != first
			})
			if err == nil && !renewed {
				err = errors.New("the lease was replaced, and Vault saw no renewal")
			}
			if err == nil {
				return
			}
			_ = b.Close(t.Context()) // released checks its work
			released(t)
		}
		t.Error(err)
	})
}

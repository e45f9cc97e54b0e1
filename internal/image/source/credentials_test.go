package source

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
)

func TestCredentialsComeFromTheCallersEnvironment(t *testing.T) {
	dir := t.TempDir()
	for file, text := range map[string]string{
		"config.json": `{"credsStore": "test", "credHelpers": {"file.test": ""}, "auths": {"file.test": {"auth": "ZmlsZTpwdw=="}}}`,
		"docker-credential-test": `#!/bin/sh
			read -r host
			case $host in
			helped.test) echo "{\"Username\": \"$WHO\", \"Secret\": \"pw\"}" ;;
			slow.test) exec /bin/sleep 60 ;;
			*) echo credentials not found in native keychain; exit 1 ;;
			esac`,
	} {
		if err := os.WriteFile(dir+"/"+file, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("WHO", "process")
	t.Setenv("DOCKER_AUTH_CONFIG", `{"auths": {"other.test": {"auth": "cHJvY2Vzczpwdw=="}}}`)
	caller := identity.Caller{Home: dir, Env: []string{
		"PATH=" + dir, "DOCKER_CONFIG=" + dir, "WHO=caller", `DOCKER_AUTH_CONFIG={"auths": {"variable.test": {"auth": "dmFyOnB3"}}}`,
	}}
	find := func(ctx context.Context, host string) (authn.Authenticator, error) {
		repo, err := name.NewRepository(host + "/image")
		if err != nil {
			t.Fatal(err)
		}
		return credentials(ctx, repo, caller)
	}
	for host, want := range map[string]string{"helped.test": "caller", "file.test": "file", "variable.test": "var", "other.test": ""} {
		found, err := find(t.Context(), host)
		if err != nil {
			t.Fatal(host, err)
		}
		if auth, _ := found.Authorization(); auth.Username != want {
			t.Errorf("%s: got the user %q, want %q", host, auth.Username, want)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	began := time.Now()
	if _, err := find(ctx, "slow.test"); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) > 30*time.Second {
		t.Errorf("a silent helper gave %v after %v", err, time.Since(began))
	}
}

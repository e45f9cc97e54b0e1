package secrets

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestASilentSourceEndsWithTheContext(t *testing.T) {
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer silent.Close()
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	defer os.WriteFile(pipe, nil, 0o600) //nolint:errcheck // it only frees the reader
	env := Environ{
		"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH"), "VAULT_ADDR=" + silent.URL, "AWS_ENDPOINT_URL=" + silent.URL, "AWS_REGION=us-east-1",
		"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true",
	}
	for _, from := range []string{"file:" + pipe, "command:exec sleep 60", "vault:secret/app#key", "aws:app"} {
		config := configFor(t, env, nil, "T="+from)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		began := time.Now()
		if _, err := Open(ctx, config); err == nil || ctx.Err() == nil || time.Since(began) > vaultTimeout/2 {
			t.Errorf("%s: %v after %v", from, err, time.Since(began))
		}
		cancel()
	}
}

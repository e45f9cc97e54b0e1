package secrets

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
)

func jwt(expires time.Time) string {
	return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, expires.Unix())) + ".sig"
}

// hostLogin is a logged-in host, and a token server that takes its refresh token once.
type hostLogin struct {
	env        Environ
	file       string
	old, fresh string
	refreshes  atomic.Int32
	// While busy is above zero, the server counts it down and answers 429 with retryAfter.
	busy       atomic.Int32
	retryAfter string
}

func newHostLogin(t *testing.T, agent, refreshToken string, left time.Duration) *hostLogin {
	home, expires := t.TempDir(), time.Now().Add(left)
	h := &hostLogin{old: jwt(expires), fresh: jwt(time.Now().Add(9 * time.Hour))}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if h.busy.Add(-1) >= 0 {
			w.Header().Set("Retry-After", h.retryAfter)
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		var got map[string]string
		_ = json.NewDecoder(r.Body).Decode(&got)
		if h.refreshes.Add(1) > 1 || got["refresh_token"] != "refresh-1" || got["grant_type"] != "refresh_token" {
			http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprintf(w, `{"access_token":%q,"refresh_token":"refresh-2","expires_in":3600}`, h.fresh)
	}))
	t.Cleanup(server.Close)
	h.env = Environ{"HOME=" + home, "GLASSROOM_CLAUDE_TOKEN_URL=" + server.URL, "CODEX_REFRESH_TOKEN_URL_OVERRIDE=" + server.URL}
	h.file = filepath.Join(home, ".codex/auth.json")
	text := fmt.Sprintf(`{"other":"kept","tokens":{"access_token":%q,"refresh_token":%q,"account_id":"kept"}}`, h.old, refreshToken)
	if agent == "claude" {
		h.file = filepath.Join(home, ".claude/.credentials.json")
		text = fmt.Sprintf(`{"other":"kept","claudeAiOauth":{"accessToken":%q,"refreshToken":%q,"expiresAt":%d,"scopes":["kept"]}}`, h.old, refreshToken, expires.UnixMilli())
	}
	_ = os.Mkdir(filepath.Dir(h.file), 0o700)
	if err := os.Symlink(writeFile(t, filepath.Join(home, "dotfiles/login"), text), h.file); err != nil {
		t.Fatal(err)
	}
	return h
}

func TestAnExpiredLoginIsRefreshedOnceAndWrittenBack(t *testing.T) {
	for _, agent := range []string{"claude", "codex"} {
		h := newHostLogin(t, agent, "refresh-1", -time.Minute)
		var all sync.WaitGroup
		for range 3 {
			b := mustOpen(t, configFor(t, h.env, nil, "T=login:"+agent))
			for range 3 {
				all.Go(func() { b.expect(t, "T", h.fresh) })
			}
		}
		all.Wait()
		data, _ := os.ReadFile(h.file)
		if text := string(data); h.refreshes.Load() != 1 || !strings.Contains(text, "refresh-2") || !strings.Contains(text, h.fresh) || strings.Count(text, "kept") != 2 {
			t.Errorf("%s: %d refreshes left %s", agent, h.refreshes.Load(), text)
		}
		entries, _ := os.ReadDir(filepath.Dir(h.file))
		if info, _ := os.Stat(h.file); len(entries) != 1 || entries[0].Type() != os.ModeSymlink || info.Mode() != 0o600 {
			t.Errorf("%s: left %v with mode %v", agent, entries, info.Mode())
		}
	}
}

func TestALoginFollowsTheHost(t *testing.T) {
	h := newHostLogin(t, "codex", "refresh-1", time.Hour)
	b := mustOpen(t, configFor(t, h.env, nil, "T=login:codex"))
	b.expect(t, "T", h.old)
	writeFile(t, h.file, fmt.Sprintf(`{"tokens":{"access_token":%q}}`, h.fresh))
	b.expect(t, "T", h.fresh)
	os.Remove(h.file)
	if _, err := b.sent("T"); err == nil || strings.Contains(err.Error(), h.file) || h.refreshes.Load() != 0 {
		t.Errorf("after a logout: %v, with %d refreshes", err, h.refreshes.Load())
	}
}

func TestAFailedRefreshLeavesTheFileAlone(t *testing.T) {
	for _, left := range []time.Duration{time.Minute, -time.Minute} {
		h := newHostLogin(t, "claude", "refused", left)
		before, _ := os.ReadFile(h.file)
		b := mustOpen(t, configFor(t, h.env, nil, "T=login:claude"))
		_, _ = b.sent("T")
		if got, err := b.sent("T"); (got == h.old) != (left > 0) || (err == nil) != (left > 0) {
			t.Errorf("with %v left: sent %q, %v", left, got, err)
		}
		if after, _ := os.ReadFile(h.file); string(after) != string(before) || h.refreshes.Load() != 1 {
			t.Errorf("%d refreshes left %s", h.refreshes.Load(), after)
		}
		if alerts := b.events(audit.Alert); left < 0 && (len(alerts) == 0 || !strings.Contains(alerts[0].Reason, "claude auth login")) {
			t.Errorf("alerts: %+v", alerts)
		}
	}
}

func TestABusyTokenServerIsLeftAlone(t *testing.T) {
	for _, wait := range []string{"3600", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)} {
		h := newHostLogin(t, "claude", "refresh-1", -time.Minute)
		h.retryAfter = wait
		h.busy.Store(2)
		b := mustOpen(t, configFor(t, h.env, nil, "T=login:claude"))
		_, _ = b.sent("T")
		_, err := b.sent("T")
		if err == nil || !strings.Contains(err.Error(), "limiting refreshes (429)") || strings.Contains(err.Error(), h.file) {
			t.Errorf("the workload is told %v", err)
		}
		if left := time.Until(b.secrets[0].source.(*login).retryAt); h.busy.Load() != 1 || left < 50*time.Minute || left > time.Hour {
			t.Errorf("Retry-After %s: %d tries, and the next in %v", wait, 2-h.busy.Load(), left)
		}
	}
}

func TestWaitsDoubleWhenTheServerNamesNone(t *testing.T) {
	h := newHostLogin(t, "codex", "refresh-1", time.Minute)
	h.busy.Store(3)
	b := mustOpen(t, configFor(t, h.env, nil, "T=login:codex"))
	l := b.secrets[0].source.(*login)
	for _, want := range []time.Duration{firstBackoff, 2 * firstBackoff, 4 * firstBackoff} {
		if b.expect(t, "T", h.old); l.backoff != want {
			t.Errorf("waits %v, want %v", l.backoff, want)
		}
		l.retryAt = time.Time{}
	}
	b.expect(t, "T", h.fresh)
}

func TestARequestSitsOutAShortWait(t *testing.T) {
	h := newHostLogin(t, "claude", "refresh-1", -time.Minute)
	h.retryAfter = "1"
	h.busy.Store(1)
	b, started := mustOpen(t, configFor(t, h.env, nil, "T=login:claude")), time.Now()
	if b.expect(t, "T", h.fresh); time.Since(started) < time.Second {
		t.Errorf("tried again after %v", time.Since(started))
	}
}

func TestAStaleLockIsTakenOver(t *testing.T) {
	h := newHostLogin(t, "claude", "refresh-1", 0)
	lock, old := filepath.Join(filepath.Dir(h.file), ".oauth_refresh.lock"), time.Now().Add(-2*staleLock)
	if os.Mkdir(lock, 0o700) != nil || os.Chtimes(lock, old, old) != nil {
		t.Fatal("cannot plant the lock")
	}
	mustOpen(t, configFor(t, h.env, nil, "T=login:claude")).expect(t, "T", h.fresh)
}

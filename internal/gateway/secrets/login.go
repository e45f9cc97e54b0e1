package secrets

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/retryafter"
)

const (
	// refreshMargin is under the agents' own five minutes, so that one running
	// on the host refreshes first.
	refreshMargin  = 2 * time.Minute
	refreshTimeout = 20 * time.Second
)

// tokens is an OAuth grant.
type tokens struct {
	Access    string `json:"access_token"`
	Refresh   string `json:"refresh_token"`
	ID        string `json:"id_token"`
	ExpiresIn int64  `json:"expires_in"`

	expires time.Time // zero if unknown
}

func (t tokens) lasts(d time.Duration) bool { return t.expires.IsZero() || time.Until(t.expires) > d }

// login is an agent's subscription login, in the agent's own file on the host.
// A refresh token works once, so the file stays the only copy: it is read for
// each request, and what a refresh gives is written back at once.
type login struct {
	broker *Broker
	agent  agent

	mu      sync.Mutex
	closed  bool
	unsaved *rotation
	failure error // of the last refresh, which is not repeated before retryAt
	retryAt time.Time
	backoff time.Duration // the last wait; zero after a success
}

// rotation is a refresh whose result is not in the file yet.
type rotation struct {
	spent string // the refresh token that it used up
	fresh tokens
}

func (b *Broker) fromLogin(s *secret, name string) (string, error) {
	a, err := findAgent(name, b.config.Environ)
	if err != nil {
		return "", err
	}
	l := &login{broker: b, agent: a}
	s.source, s.file = l, a.file
	_, current, err := l.read()
	return current.Access, err
}

func (l *login) read() (file object, t tokens, err error) {
	// Codex rewrites its file in place, so a reader may meet it half written.
	for try := range 3 {
		time.Sleep(time.Duration(try) * 50 * time.Millisecond)
		var text string
		if text, err = readText(l.agent.file); err != nil {
			break
		}
		if json.Unmarshal([]byte(text), &file) == nil {
			if t = l.agent.decode(file); t.Access == "" {
				err = absentError(l.agent.file + " contains no subscription login")
			}
			break
		}
		err = fmt.Errorf("%s is not JSON", l.agent.file)
	}
	if err != nil {
		return nil, t, fmt.Errorf("%w; run `%s` on the host", err, l.agent.loginCommand)
	}
	return file, t, l.broker.learn(t.Access)
}

func (l *login) value(ctx context.Context) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return "", errors.New("the run has ended")
	}
	if pending := l.unsaved; pending != nil && l.save() != nil {
		return pending.fresh.Access, nil
	}
	_, current, err := l.read()
	if err != nil || current.lasts(refreshMargin) {
		return current.Access, err
	}
	fresh, err := l.refreshIfDue(ctx)
	if err != nil && current.lasts(0) {
		return current.Access, nil
	}
	// A short wait is better than an error, which ends an agent's turn.
	if _, busy := errors.AsType[*busyError](err); busy && time.Until(l.retryAt) <= maxHold {
		select {
		case <-time.After(time.Until(l.retryAt)):
			fresh, err = l.refreshIfDue(ctx)
		case <-ctx.Done():
		case <-l.broker.life.Done():
		}
	}
	return fresh.Access, err
}

// refreshIfDue repeats the last failure until the wait after it is over.
func (l *login) refreshIfDue(ctx context.Context) (tokens, error) {
	if time.Now().Before(l.retryAt) {
		return tokens{}, l.failure
	}
	// Once the server has rotated the token, giving up would log the host out.
	fresh, err := l.refresh(context.WithoutCancel(ctx))
	if err == nil {
		l.backoff = 0
		return fresh, nil
	}
	busy, isBusy := errors.AsType[*busyError](err)
	if isBusy && busy.asked > 0 {
		l.backoff = max(busy.asked, min(2*l.backoff, maxBackoff))
	} else {
		l.backoff = min(max(2*l.backoff, firstBackoff), maxBackoff)
	}
	if l.retryAt = time.Now().Add(l.backoff); isBusy {
		busy.until = l.retryAt
	}
	l.failure = fmt.Errorf("refresh the login in %s: %w", l.agent.file, err)
	return tokens{}, l.failure
}

func (l *login) refresh(ctx context.Context) (tokens, error) {
	// Making a lock beside the file also shows that the result can be stored.
	unlock, err := lockFolder(l.agent.lock)
	if err != nil {
		return tokens{}, err
	}
	defer unlock()
	_, current, err := l.read()
	if err != nil || current.lasts(refreshMargin) {
		return current, err // another process has just done it
	}
	fresh, err := l.exchange(ctx, current.Refresh)
	if err != nil {
		// An agent that takes no lock may have won the race.
		if _, now, readErr := l.read(); readErr == nil && now.Access != current.Access {
			return now, nil
		}
		return tokens{}, err
	}
	fresh.Refresh = cmp.Or(fresh.Refresh, current.Refresh)
	l.unsaved = &rotation{spent: current.Refresh, fresh: fresh}
	if err := l.save(); err != nil {
		l.broker.alert("login", l.agent.file, err)
	}
	return fresh, l.broker.learn(fresh.Access)
}

func (l *login) exchange(ctx context.Context, refreshToken string) (fresh tokens, err error) {
	if refreshToken == "" {
		return fresh, fmt.Errorf("it has no refresh token; run `%s` on the host", l.agent.loginCommand)
	}
	body, _ := json.Marshal(struct { // strings always marshal
		Grant    string `json:"grant_type"`
		Token    string `json:"refresh_token"`
		ClientID string `json:"client_id"`
	}{"refresh_token", refreshToken, l.agent.clientID})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, l.agent.tokenURL, bytes.NewReader(body))
	if err != nil {
		return fresh, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "glassroom")
	resp, err := newHTTPClient(l.broker.config.Environ, nil, refreshTimeout).Do(req)
	if err != nil {
		return fresh, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= 500 {
		return fresh, &busyError{status: resp.StatusCode, asked: retryafter.Wait(resp.Header, maxRetryAfter)}
	}
	if resp.StatusCode != http.StatusOK {
		return fresh, fmt.Errorf("%s answered %d; use the agent once on the host, or run `%s`",
			req.URL.Host, resp.StatusCode, l.agent.loginCommand)
	}
	if json.NewDecoder(io.LimitReader(resp.Body, maxReply)).Decode(&fresh) != nil || fresh.Access == "" {
		return fresh, fmt.Errorf("%s sent no access token", req.URL.Host)
	}
	fresh.expires = time.Now().Add(time.Duration(cmp.Or(fresh.ExpiresIn, 3600)) * time.Second)
	return fresh, nil
}

// save writes the unsaved tokens into the file as it is now, unless the user
// has logged in or out meanwhile.
func (l *login) save() error {
	file, current, err := l.read()
	if _, gone := errors.AsType[absentError](err); gone || err == nil && current.Refresh != l.unsaved.spent {
		l.unsaved = nil
		return nil
	}
	if err == nil {
		l.agent.encode(file, l.unsaved.fresh)
		err = replaceJSON(l.agent.file, file)
	}
	if err != nil {
		return fmt.Errorf("store the refreshed login: %w; the host may need `%s`", err, l.agent.loginCommand)
	}
	l.unsaved = nil
	return nil
}

// replaceJSON keeps a link to the file a link, and its owner its owner.
func replaceJSON(path string, file object) error {
	data, err := json.MarshalIndent(file, "", "  ")
	if err != nil {
		return err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	before, err := os.Stat(path)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(path, data); err != nil {
		// A file that is a mount of its own can only be written in place.
		return os.WriteFile(path, data, 0o600)
	}
	if owner := before.Sys().(*syscall.Stat_t); int(owner.Uid) != os.Geteuid() {
		return os.Lchown(path, int(owner.Uid), int(owner.Gid))
	}
	return nil
}

func (l *login) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.unsaved == nil {
		return nil
	}
	return l.save()
}

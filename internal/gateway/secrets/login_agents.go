package secrets

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// agent says how a coding agent keeps its login.
type agent struct {
	file         string
	lock         string // a folder that exists during a refresh
	loginCommand string
	tokenURL     string
	clientID     string
	decode       func(file object) tokens
	// encode changes only the tokens, and keeps members that it does not know.
	encode func(file object, t tokens)
}

func findAgent(name string, env Environ) (agent, error) {
	folder := func(variable, inHome string) string {
		return filepath.Clean(cmp.Or(env.get(variable), filepath.Join("/", env.get("HOME"), inHome)))
	}
	switch name {
	case "claude":
		dir := folder("CLAUDE_CONFIG_DIR", ".claude")
		return agent{
			file:         filepath.Join(dir, ".credentials.json"),
			lock:         filepath.Join(dir, ".oauth_refresh.lock"), // Claude Code's own
			loginCommand: "claude auth login",
			tokenURL:     cmp.Or(env.get("GLASSROOM_CLAUDE_TOKEN_URL"), "https://platform.claude.com/v1/oauth/token"),
			clientID:     "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
			decode:       decodeClaude, encode: encodeClaude,
		}, nil
	case "codex":
		dir := folder("CODEX_HOME", ".codex")
		return agent{
			file:         filepath.Join(dir, "auth.json"),
			lock:         filepath.Join(dir, ".glassroom-refresh.lock"),
			loginCommand: "codex login",
			tokenURL:     cmp.Or(env.get("CODEX_REFRESH_TOKEN_URL_OVERRIDE"), "https://auth.openai.com/oauth/token"),
			clientID:     "app_EMoamEEZ73f0CkXaXp7hrann",
			decode:       decodeCodex, encode: encodeCodex,
		}, nil
	}
	return agent{}, fmt.Errorf("login:%.40s is not supported; use login:claude or login:codex", name)
}

func decodeClaude(file object) tokens {
	var grant struct {
		Access  string  `json:"accessToken"`
		Refresh string  `json:"refreshToken"`
		Expires float64 `json:"expiresAt"` // in milliseconds
	}
	_ = json.Unmarshal(file["claudeAiOauth"], &grant) // what is not understood is no login
	t := tokens{Access: grant.Access, Refresh: grant.Refresh}
	if grant.Expires > 0 {
		t.expires = time.UnixMilli(int64(grant.Expires))
	}
	return t
}

func encodeClaude(file object, t tokens) {
	grant := file.child("claudeAiOauth")
	put(grant, "accessToken", t.Access)
	put(grant, "refreshToken", t.Refresh)
	put(grant, "expiresAt", t.expires.UnixMilli())
	put(file, "claudeAiOauth", grant)
}

func decodeCodex(file object) (t tokens) {
	_ = json.Unmarshal(file["tokens"], &t) // what is not understood is no login
	var claims struct {
		Expires float64 `json:"exp"`
	}
	var refreshed time.Time
	if Claims(t.Access, &claims) && claims.Expires > 0 {
		t.expires = time.Unix(int64(claims.Expires), 0)
	} else if json.Unmarshal(file["last_refresh"], &refreshed) == nil && !refreshed.IsZero() {
		t.expires = refreshed.Add(8 * 24 * time.Hour) // as Codex reckons
	}
	return t
}

func encodeCodex(file object, t tokens) {
	grant := file.child("tokens")
	put(grant, "access_token", t.Access)
	put(grant, "refresh_token", t.Refresh)
	if t.ID != "" {
		put(grant, "id_token", t.ID)
	}
	put(file, "tokens", grant)
	put(file, "last_refresh", time.Now().UTC().Format(time.RFC3339))
}

// Claims decodes the claims of a JSON Web Token, without checking its signature.
func Claims[T any](token string, claims *T) bool {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return false
	}
	data, err := base64.RawURLEncoding.DecodeString(parts[1])
	return err == nil && json.Unmarshal(data, claims) == nil
}

func (o object) child(name string) object {
	child := object{}
	_ = json.Unmarshal(o[name], &child) // decode has found tokens in it
	return child
}

func put[T string | int64 | object](o object, name string, value T) {
	o[name], _ = json.Marshal(value) // these types always marshal
}

const (
	// staleLock is Claude Code's rule, and longer than a refresh may take here.
	staleLock   = time.Minute
	lockTimeout = staleLock + 5*time.Second
)

// lockFolder takes a lock that is held by making a folder.
func lockFolder(path string) (unlock func(), err error) {
	deadline := time.Now().Add(lockTimeout)
	for {
		err := os.Mkdir(path, 0o700)
		if err == nil {
			return func() { _ = os.Remove(path) }, nil
		}
		if !errors.Is(err, fs.ErrExist) || time.Now().After(deadline) {
			return nil, fmt.Errorf("take its lock: %w", err)
		}
		if info, err := os.Lstat(path); err != nil || time.Since(info.ModTime()) < staleLock || os.Remove(path) != nil {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

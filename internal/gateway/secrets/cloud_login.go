package secrets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud/message"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// renewMargin is how long before their end credentials are renewed.
	renewMargin = 5 * time.Minute
	// lastMargin is the life that credentials must have left for a request not to wait for new ones.
	lastMargin = 30 * time.Second
	// renewPause is the least time between two renewals, unless the user has changed a file.
	renewPause = 5 * time.Second
	// minCloudKey is the length from which AWS's keys are masked. Real ones are longer, and a local
	// server's "test" or "minioadmin" would be masked in the very files that are downloaded.
	minCloudKey = 16
)

// cloudLogin is the caller's credentials for AWS or Google, as the vendor's library finds them.
type cloudLogin struct {
	broker   *Broker
	question message.Question
	environ  Environ
	// files are where the library looks. They may name programs to run, and need not exist.
	files []string

	mu      sync.Mutex
	current message.Login
	earlier []message.Login // still masked
	stamp   string          // of files, at the last try
	tried   time.Time
	failure error         // of the last try
	renewed chan struct{} // set while a renewal is under way, and closed at its end
}

func (b *Broker) fromCloud(ctx context.Context, s *secret, spec policy.Secret) (string, error) {
	env := b.config.Environ
	l := &cloudLogin{broker: b, environ: append(slices.Clone(env), "PATH="+b.safePath())}
	// file notes where the library will look. The helper runs in another folder, so it gets the whole path.
	file := func(variable, usual string) {
		name := env.get(variable)
		if name == "" {
			l.files = append(l.files, filepath.Join(env.get("HOME"), usual))
			return
		}
		if whole, err := filepath.Abs(name); err == nil {
			name = whole
		}
		l.files, l.environ = append(l.files, name), append(l.environ, variable+"="+name)
	}
	if profile, signs := spec.AWSProfile(); signs {
		s.services, l.question.AWSProfile = spec.Services, &profile
		file("AWS_CONFIG_FILE", ".aws/config")
		file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")
		if env.get("AWS_WEB_IDENTITY_TOKEN_FILE") != "" {
			file("AWS_WEB_IDENTITY_TOKEN_FILE", "")
		}
	} else {
		const variable, name = "GOOGLE_APPLICATION_CREDENTIALS", "application_default_credentials.json"
		// gcloud writes there, and Go's library does not look.
		if dir := env.get("CLOUDSDK_CONFIG"); dir != "" && env.get(variable) == "" {
			env = append(slices.Clone(env), variable+"="+filepath.Join(dir, name))
		}
		l.question.Google = true
		file(variable, ".config/gcloud/"+name)
	}
	s.source, s.cloud, l.stamp = l, l, l.stampFiles()
	var err error
	if l.current, err = l.fetch(ctx, true); err != nil {
		return "", err
	}
	return cmp.Or(masked(l.current)...), nil
}

// safePath is the caller's PATH without the folders that the sandbox can write, such as the project's
// .venv/bin: a profile's program is started again while the workload runs.
func (b *Broker) safePath() string {
	writable := func(dir string) bool { return b.config.Rules.File(dir, true, true).Allowed() }
	dirs := slices.DeleteFunc(filepath.SplitList(b.config.Environ.get("PATH")), func(dir string) bool {
		target, err := filepath.EvalSymlinks(dir)
		return err != nil || !filepath.IsAbs(dir) || writable(dir) || writable(target)
	})
	return cmp.Or(strings.Join(dirs, ":"), "/usr/bin:/bin")
}

// masked lists what must not come back from a server.
func masked(login message.Login) (values []string) {
	for _, value := range []string{login.Keys.Secret, login.Keys.Token} {
		if len(value) >= minCloudKey || value != "" && login.Keys.ID == "" {
			values = append(values, value)
		}
	}
	return values
}

func (l *cloudLogin) fetch(ctx context.Context, withTerminal bool) (message.Login, error) {
	answer, err := askOnce(ctx, "/", l.environ, withTerminal, l.question)
	for _, value := range masked(answer.Login) {
		err = errors.Join(err, l.broker.learn(value))
	}
	if err == nil && !lasts(answer.Login, 0) {
		err = fmt.Errorf("the credentials expired at %s; log in again on the host", answer.Login.Expires.UTC().Format(time.RFC3339))
	}
	return answer.Login, err
}

func lasts(login message.Login, d time.Duration) bool {
	return login.Expires.IsZero() || time.Until(login.Expires) > d
}

func (l *cloudLogin) stampFiles() string {
	var stamp strings.Builder
	for _, file := range l.files {
		if info, err := os.Stat(file); err == nil {
			fmt.Fprintln(&stamp, file, info.Size(), info.ModTime().UnixNano())
		}
	}
	return stamp.String()
}

// now returns the credentials without renewing them.
func (l *cloudLogin) now() message.Login {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current
}

// value is Google's access token.
func (l *cloudLogin) value(ctx context.Context) (string, error) {
	login, err := l.get(ctx)
	return login.Keys.Token, err
}

// get returns credentials that have not expired. It renews them near their end, and when the user has
// changed their files, as tools do that write temporary keys there.
func (l *cloudLogin) get(ctx context.Context) (message.Login, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	stamp := l.stampFiles()
	changed := stamp != l.stamp
	due := !lasts(l.current, renewMargin) || l.failure != nil
	if l.renewed == nil && (changed || due && time.Since(l.tried) > renewPause) {
		l.renewed = make(chan struct{})
		go l.renew(stamp)
	}
	if renewed := l.renewed; renewed != nil && (changed || !lasts(l.current, lastMargin)) {
		l.mu.Unlock()
		select {
		case <-renewed:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
	if !lasts(l.current, 0) {
		return message.Login{}, cmp.Or(l.failure, ctx.Err(), errors.New("the credentials have expired"))
	}
	return l.current, nil
}

func (l *cloudLogin) renew(stamp string) {
	fresh, err := l.fetch(l.broker.life, false)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stamp, l.tried, l.failure = stamp, time.Now(), err
	if err == nil {
		l.replace(fresh)
	}
	close(l.renewed)
	l.renewed = nil
}

// replace stops masking what has expired, or each reply would be searched for a whole day's tokens.
func (l *cloudLogin) replace(fresh message.Login) {
	if fresh.Keys != l.current.Keys {
		l.earlier = append(l.earlier, l.current)
	}
	l.current = fresh
	var live, dead []string
	l.earlier = slices.DeleteFunc(l.earlier, func(old message.Login) bool {
		if lasts(old, -renewMargin) { // the server's clock may be behind
			live = append(live, masked(old)...)
			return false
		}
		dead = append(dead, masked(old)...)
		return true
	})
	live = append(live, masked(fresh)...)
	for _, value := range dead {
		if !slices.Contains(live, value) {
			l.broker.values.Remove(value)
		}
	}
}

// wait returns when no renewal is under way. The broker's life must have ended.
func (l *cloudLogin) wait() {
	l.mu.Lock()
	renewed := l.renewed
	l.mu.Unlock()
	if renewed != nil {
		<-renewed
	}
}

// checkCloudFiles refuses a file that the workload could read, or could make: it is read
// again at each renewal, and a program that it names runs on the host.
func (b *Broker) checkCloudFiles(l *cloudLogin) error {
	for _, file := range l.files {
		if err := b.checkUnshared(file, false); err != nil {
			return err
		}
		if dir, err := filepath.EvalSymlinks(filepath.Dir(file)); err == nil {
			file = filepath.Join(dir, filepath.Base(file))
		}
		if d := b.config.Rules.File(file, false, true); d.Allowed() && !b.isHidden(file) {
			return fmt.Errorf("the sandbox could write %s (%s), which says where credentials come from; "+
				"move the file, or add it to workspace.hide", file, d.Rule)
		}
	}
	return nil
}

// cloudEnv returns what a vendor's library needs inside besides the placeholder. The policy's own values stand.
func (b *Broker) cloudEnv() (env []string) {
	set := func(name, value string) {
		_, isPlain := b.config.Env[name]
		if _, isSecret := b.config.Secrets[name]; !isPlain && !isSecret {
			env = append(env, name+"="+value)
		}
	}
	if slices.ContainsFunc(b.secrets, func(s *secret) bool { return s.signs() && s.name == "AWS_ACCESS_KEY_ID" }) {
		set("AWS_SECRET_ACCESS_KEY", "unused")
	}
	if b.google() != nil {
		set("GOOGLE_APPLICATION_CREDENTIALS", googleFile)
	}
	return env
}

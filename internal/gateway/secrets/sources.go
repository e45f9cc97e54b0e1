package secrets

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	maxValue = 64 << 10
	// commandTimeout leaves a person time to unlock a password manager.
	commandTimeout = 2 * time.Minute
)

// absentError says that a source is not there, which an optional secret allows.
type absentError string

func (e absentError) Error() string { return string(e) }

// fixed is a value that does not change.
type fixed string

func (f fixed) value(context.Context) (string, error) { return string(f), nil }

// fetch gives s its source, and returns the value that it starts with.
func (b *Broker) fetch(ctx context.Context, s *secret, spec policy.Secret) (value string, err error) {
	switch kind, where, _ := strings.Cut(spec.From, ":"); kind {
	case policy.FromValue:
		value = spec.Value
	case "env":
		if value = strings.TrimSpace(b.config.Environ.get(where)); value == "" {
			err = absentError(fmt.Sprintf("the variable %s is not set; export it where you run glassroom", where))
		}
	case "file":
		s.file = where
		value, err = awaitText(ctx, where)
	case "command":
		value, err = runCommand(ctx, where, b.config.Environ)
	case "aws":
		value, err = readAWS(ctx, where, b.config.Environ)
	case "vault":
		return b.fromVault(ctx, s, where)
	case "login":
		if _, signs := spec.AWSProfile(); signs || spec.From == policy.FromGoogle {
			return b.fromCloud(ctx, s, spec)
		}
		return b.fromLogin(s, where)
	default:
		err = errors.New("its source is not supported")
	}
	s.source = fixed(value)
	return value, err
}

// checkUnshared refuses a file that the workload could simply read. All of a login's secrets have names that are
// known, so it may be served with placeholders. Any other file must be hidden.
func (b *Broker) checkUnshared(file string, isLogin bool) error {
	real, err := filepath.EvalSymlinks(file)
	if file == "" || err != nil {
		return nil // there is no file to read
	}
	d := b.config.Rules.File(real, false, false)
	if d.Allowed() && b.files != nil {
		if v := b.files.At(real); v.Treatment == judge.Hidden || isLogin && v.Withholds() {
			return nil
		}
	}
	if d.Allowed() {
		return fmt.Errorf("the sandbox can read %s (%s); move the file, or add it to workspace.hide", real, d.Rule)
	}
	return nil
}

func (b *Broker) isHidden(file string) bool {
	return b.files != nil && b.files.At(file).Treatment == judge.Hidden
}

// awaitText is readText for a path that may be a password manager's named pipe,
// where even the open waits. It may leave that waiting.
func awaitText(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, commandTimeout, fmt.Errorf("no answer within %v", commandTimeout))
	defer cancel()
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = readText(path)
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", fmt.Errorf("reading %s was stopped: %w", path, context.Cause(ctx))
	}
}

// readText reads a small file, without the white space around its text.
func readText(path string) (string, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", absentError(fmt.Sprintf("the file %s does not exist", path))
	}
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxValue+1))
	if len(data) > maxValue {
		return "", fmt.Errorf("%s is over %d KiB", path, maxValue>>10)
	}
	return strings.TrimSpace(string(data)), err
}

func runCommand(ctx context.Context, line string, env Environ) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, commandTimeout, fmt.Errorf("no answer within %v", commandTimeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", line)
	cmd.Env = append([]string{}, env...)
	stdout, stderr := &capped{}, &capped{}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	// Tools such as gpg leave an agent behind that keeps the pipes open.
	cmd.WaitDelay = 200 * time.Millisecond
	err := cmd.Run()
	value := strings.TrimSpace(stdout.data.String())
	switch {
	case stdout.over:
		return "", fmt.Errorf("its command printed over %d KiB", maxValue>>10)
	case ctx.Err() != nil:
		return "", fmt.Errorf("its command was stopped: %w", context.Cause(ctx))
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		said := strings.TrimSpace(stderr.data.String())
		if said == "" {
			return "", fmt.Errorf("its command failed (%w)", err)
		}
		if value != "" {
			said = strings.ReplaceAll(said, value, "***")
		}
		return "", fmt.Errorf("its command failed (%w): %.500s", err, said)
	case value == "":
		return "", absentError("its command printed nothing")
	}
	return value, nil
}

// capped is a buffer that fails beyond maxValue.
type capped struct {
	data bytes.Buffer
	over bool
}

func (c *capped) Write(p []byte) (int, error) {
	if c.over = c.data.Len()+len(p) > maxValue; c.over {
		return 0, io.ErrShortWrite
	}
	return c.data.Write(p)
}

// object is a JSON object whose members are named by its owner.
type object map[string]json.RawMessage

// field returns a member that is a string or a number.
func (o object) field(name string) (string, error) {
	raw, ok := o[name]
	if !ok {
		return "", absentError(fmt.Sprintf("there is no field %q; the fields are %s",
			name, strings.Join(slices.Sorted(maps.Keys(o)), ", ")))
	}
	var text string
	var number json.Number
	if json.Unmarshal(raw, &text) == nil {
		return text, nil
	}
	if json.Unmarshal(raw, &number) == nil {
		return number.String(), nil
	}
	return "", fmt.Errorf("the field %q is neither text nor a number", name)
}

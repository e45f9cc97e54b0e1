// Package contexts runs code of several languages in processes that keep their
// state from one execution to the next. Each runs a small driver, which is
// reached only through its standard streams and signals.
//
// The package runs on either side of the wall. Code can take over its driver, so
// all that a driver writes is hostile input, and no wait depends on its good will.
package contexts

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// The limits. docs/interpreter.md states each.
const (
	// MaxContexts does not count each language's default one.
	MaxContexts = 32
	// MaxCode bounds the code and the variables of one execution together.
	MaxCode = 4 << 20
	// MaxResult bounds one result or error, as JSON.
	MaxResult = 16 << 20
	// MaxOutput bounds the text and the results of one execution together.
	MaxOutput = 64 << 20

	maxDir       = 4096
	startTime    = time.Minute
	defaultGrace = 5 * time.Second
)

// Errors that the caller can fix wrap one of these.
var (
	ErrInvalid  = errors.New("invalid request")
	ErrNotFound = errors.New("no such context")
	ErrTooMany  = fmt.Errorf("there are %d contexts already; remove one", MaxContexts)
)

// Command is a driver's process. Args[0] is to be looked up on the sandbox's PATH.
type Command struct {
	Args           []string
	Dir            string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Process is a Command that has started. *glassroom.Process is one.
type Process interface {
	Signal(sig syscall.Signal, group bool) error
	// Wait returns the exit status once the process's own output is delivered.
	// It must wait neither for Stdin to end nor for children left behind.
	Wait() (int, error)
}

// Starter starts a command on pipes, in a process group of its own.
type Starter func(Command) (Process, error)

// Config says how drivers run. Start is required.
type Config struct {
	Start Starter
	// Dir is the folder of a context that names none.
	Dir string
	// Env, if set, returns the variables that Start would add now. The map is never changed afterwards.
	Env func() map[string]string
	// TypeScript is the sandbox's program that turns it into JavaScript. Without one, that takes Node 22.13.
	TypeScript string
	// Timeout bounds each execution. Zero is no bound.
	Timeout time.Duration
	// Grace is how long interrupted code has to stop before its driver is
	// killed. Zero is five seconds.
	Grace time.Duration
}

// Set is the contexts of one sandbox. It is safe for concurrent use.
type Set struct {
	config Config

	mu       sync.Mutex
	all      []*Context // oldest first
	defaults map[Language]*Context
}

// New starts no process.
func New(config Config) *Set {
	config.Grace = cmp.Or(config.Grace, defaultGrace)
	if config.Env == nil {
		config.Env = func() map[string]string { return nil }
	}
	return &Set{config: config, defaults: map[Language]*Context{}}
}

// SetDir replaces Config.Dir for later contexts.
func (s *Set) SetDir(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config.Dir = dir
}

// Create starts a context in dir, or if that is empty in Config.Dir.
func (s *Set) Create(ctx context.Context, language Language, dir string) (*Context, error) {
	if len(dir) > maxDir || strings.ContainsRune(dir, 0) {
		return nil, fmt.Errorf("%w: the folder's name is over %d bytes or has a NUL", ErrInvalid, maxDir)
	}
	s.mu.Lock()
	c, err := s.add(language, dir, false)
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if err := c.Restart(ctx); err != nil {
		_ = s.Remove(c.ID) // fails only if it is gone already
		return nil, err
	}
	return c, nil
}

// Default returns the language's shared context, which starts when first used.
func (s *Set) Default(language Language) (*Context, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.defaults[language]; c != nil {
		return c, nil
	}
	c, err := s.add(language, "", true)
	if err == nil {
		s.defaults[language] = c
	}
	return c, err
}

func (s *Set) add(language Language, dir string, isDefault bool) (*Context, error) {
	if needs[language] == "" {
		return nil, unsupported(string(language))
	}
	if len(s.all)-len(s.defaults) >= MaxContexts && !isDefault {
		return nil, ErrTooMany
	}
	c := &Context{
		ID: strings.ToLower(rand.Text()), Language: language, Dir: cmp.Or(dir, s.config.Dir),
		config: s.config, turn: make(chan struct{}, 1),
	}
	s.all = append(s.all, c)
	return c, nil
}

// Get finds a context by its id.
func (s *Set) Get(id string) (*Context, error) {
	for _, c := range s.List() {
		if c.ID == id {
			return c, nil
		}
	}
	return nil, fmt.Errorf("%w: %.64q", ErrNotFound, id)
}

// List returns the contexts, oldest first.
func (s *Set) List() []*Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.all)
}

// Remove kills a context's process group and forgets the context.
func (s *Set) Remove(id string) error {
	c, err := s.Get(id)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.all = slices.DeleteFunc(s.all, func(other *Context) bool { return other == c })
	if s.defaults[c.Language] == c {
		delete(s.defaults, c.Language)
	}
	s.mu.Unlock()
	c.remove()
	return nil
}

// Close removes every context.
func (s *Set) Close() {
	for _, c := range s.List() {
		_ = s.Remove(c.ID) // fails only if it is gone already
	}
}

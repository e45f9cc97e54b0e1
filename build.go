package glassroom

import "github.com/glassroom-sandbox/glassroom/internal/supervisor"

// BuildStep makes a run one step of building an image. It needs Config.ImageAsIs. The sandbox then
// gets none of the caller's variables and git settings, and as few made-up files as will do.
type BuildStep struct {
	// Env has NAME=VALUE pairs that take the place of the image's. The policy's come on top.
	Env []string
	// Caches are shown in the sandbox, and written directly.
	Caches []BuildCache
}

// BuildCache is a folder of the host that only sandboxes touch. Nothing in it is hidden.
type BuildCache struct {
	// Source is on the host, and Target inside. Both are absolute and free of symbolic links.
	Source, Target string
	ReadOnly       bool
}

func (b *BuildStep) inner() *supervisor.BuildStep {
	if b == nil {
		return nil
	}
	step := &supervisor.BuildStep{Env: b.Env}
	for _, cache := range b.Caches {
		step.Caches = append(step.Caches, supervisor.BuildCache(cache))
	}
	return step
}

// Provided is what Glassroom has given a sandbox that is not its image's, and so must stay out of an image made from it.
type Provided struct {
	// Files has the content of each made-up file, by its path inside.
	Files map[string][]byte
	// CA is the certificate of the run's own authority in PEM, if it has one.
	CA []byte
	// Placeholders has each secret's, by its name.
	Placeholders map[string]string
}

// Provided may also be called after the run has ended.
func (s *Sandbox) Provided() Provided { return Provided(s.inner.Provided()) }

package supervisor

import (
	"errors"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// BuildStep makes a run one step of building an image. The root package documents each field of it, and of the types below.
type BuildStep struct {
	Env    []string
	Caches []BuildCache
}

// BuildCache is a folder that builds keep.
type BuildCache struct {
	Source, Target string
	ReadOnly       bool
}

// Provided is what a sandbox has that is not its image's.
type Provided struct {
	Files        map[string][]byte
	CA           []byte
	Placeholders map[string]string
}

// planBuildStep comes after the policy's shares are checked, since a cache lies in the state folder, and before any variable is added.
func (s *Sandbox) planBuildStep() error {
	step := s.config.Build
	if step == nil {
		return nil
	}
	if !s.config.ImageAsIs {
		return errors.New("Config.Build needs Config.ImageAsIs")
	}
	s.spec.Root.Env = slices.Concat([]string{"HOSTNAME=" + identity.Hostname}, step.Env)
	for _, cache := range step.Caches {
		share := wall.Share{Source: cache.Source, Target: cache.Target, Mode: wall.WriteThrough, Private: true}
		if cache.ReadOnly {
			share.Mode = wall.ReadOnly
		}
		s.spec.Shares = append(s.spec.Shares, share)
	}
	return nil
}

// trimBuildStep takes back the conveniences that would show in the image. It comes after all that adds to the root.
func (s *Sandbox) trimBuildStep() error {
	if s.config.Build == nil {
		return nil
	}
	plan := &s.spec.Root
	// A key store that the step adds to could not be rid of the run's CA, and a browser's folders would seem to exist.
	plan.Files = slices.DeleteFunc(plan.Files, func(f rootfs.File) bool {
		return strings.HasSuffix(f.Path, "/java/cacerts") || strings.HasSuffix(f.Path, "/policies/managed/glassroom.json")
	})
	if !slices.Contains(s.config.Build.Env, pnpmStore) {
		plan.Env = slices.DeleteFunc(plan.Env, func(pair string) bool { return pair == pnpmStore })
	}
	plan.Exceptions.Open = nil // a folder that is written would keep the wider mode
	return nil
}

// Provided lists it.
func (s *Sandbox) Provided() Provided {
	p := Provided{Files: map[string][]byte{}, Placeholders: map[string]string{}}
	for _, file := range s.spec.Root.Files {
		if !file.Mode.IsDir() {
			p.Files[file.Path] = slices.Clone(file.Data)
		}
	}
	p.CA = p.Files[ca.RootPath]
	for name := range s.policy.Secrets {
		p.Placeholders[name] = s.withPlaceholders(policy.SecretRef(name))
	}
	return p
}

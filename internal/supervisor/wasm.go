package supervisor

import (
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/wasm"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func (s *Sandbox) isWasm() bool { return s.policy.Isolation == policy.Wasm }

func (s *Sandbox) launchWasm(options isolation.Options) (isolation.Instance, error) {
	cache := wasm.Cache{Notice: s.notice}
	// Compiled code would outlast the run unencrypted.
	if len(s.policy.Audit.EncryptTo) == 0 {
		cache.Dir = filepath.Join(s.config.StateDir, wasm.CacheFolder)
	}
	return wasm.Launch(options, cache)
}

// forWasm corrects the mechanism of a limit on something that a wasm sandbox lacks altogether.
func (s *Sandbox) forWasm(limit store.Limit) store.Limit {
	if lack, ok := map[string]string{"processes": "one module", "upload": "no network"}[limit.Name]; ok && s.isWasm() {
		limit.Mechanism = lack
	}
	return limit
}

// openImage gives a module an empty root, as it could run nothing of an image.
func (s *Sandbox) openImage(options image.Options) (*image.Root, error) {
	if !s.isWasm() {
		return image.Open(s.alive, s.policy.Image, options)
	}
	home := options.Caller.HomeInside()
	return &image.Root{Plan: rootfs.Plan{Home: home, Env: append(options.Caller.Login(home), options.Caller.Inherited()...)}}, nil
}

package builder

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/layers"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// mounts are those of one RUN. A cache is a folder of the host's. A bind or a tmpfs is a
// layer that only this step runs on, so it has its owners, and the context is never shared.
type mounts struct {
	b     *build
	run   *dockerfile.Run
	binds map[string]*input // by target

	// The rest is filled in by setUp.
	targets []string
	// made has folders that the image may lack, and that the step finds all the same.
	made    []string
	folders []glassroom.BuildCache
	caches  []*image.CacheFolder
}

func (b *build) planMounts(ctx context.Context, run *dockerfile.Run) *mounts {
	m := &mounts{b: b, run: run, binds: map[string]*input{}}
	for _, mount := range run.Mounts {
		if mount.Type == dockerfile.Bind {
			m.binds[mount.Target] = &input{b: b, from: mount.From, choose: func(from tree.Tree) (*layers.Selection, error) {
				return layers.SelectPath(ctx, from, mount.Path)
			}}
		}
	}
	return m
}

func (m *mounts) key() (key string) {
	for _, mount := range m.run.Mounts {
		key += fmt.Sprintf("%#v", mount.MountOptions)
	}
	return key
}

func (m *mounts) inputs() (inputs []*input) {
	for _, mount := range m.run.Mounts {
		if mount.Type == dockerfile.Bind {
			inputs = append(inputs, m.binds[mount.Target])
		}
	}
	return inputs
}

func (m *mounts) close() {
	for _, in := range m.binds {
		in.close()
	}
	for _, cache := range m.caches {
		cache.Drop()
	}
}

// setUp returns the image to run on. The user owns homeFolders in it.
func (m *mounts) setUp(ctx context.Context, parent string, below tree.Tree, user layers.Account, homeFolders []string) (string, error) {
	m.made = append(slices.Clone(homeFolders), m.run.Dir)
	m.made = slices.DeleteFunc(m.made, func(dir string) bool {
		_, _, err := tree.Stat(below, dir)
		return err == nil
	})
	isLayer := func(mount dockerfile.Mount) bool {
		return mount.Type == dockerfile.Bind || mount.Type == dockerfile.Tmpfs
	}
	if len(m.made) == 0 && !slices.ContainsFunc(m.run.Mounts, isLayer) {
		return parent, m.place(ctx, below, nil)
	}
	return m.b.addFiles(ctx, parent, below, "the mounts of a RUN", func(w *layers.Writer) (err error) {
		for i, dir := range m.made {
			if m.made[i], err = w.MkdirAll(dir, tree.Folder(0o755, user.UID, user.GID)); err != nil {
				return err
			}
		}
		return m.place(ctx, w, w)
	})
}

// place finds each mount's target in an image, and puts it there. w is nil if none is a layer.
func (m *mounts) place(ctx context.Context, in tree.Tree, w *layers.Writer) error {
	for _, mount := range m.run.Mounts {
		if mount.Target == "" || mount.Type == dockerfile.Secret && m.b.secretFor(mount) == "" {
			continue
		}
		target, err := tree.Resolve(in, mount.Target)
		switch {
		case err != nil:
		case target == "/":
			err = fmt.Errorf("the mount at %s would cover the whole image", mount.Target)
		case mount.Type == dockerfile.Bind:
			err = w.Mount(target, m.binds[mount.Target].selection)
		case mount.Type == dockerfile.Tmpfs:
			err = w.Cover(target, tree.Folder(0o1777, 0, 0))
		case mount.Type == dockerfile.Cache:
			err = m.takeCache(ctx, mount, glassroom.BuildCache{Target: target, ReadOnly: mount.ReadOnly})
		}
		if err != nil {
			return err
		}
		m.targets = append(m.targets, target)
	}
	return nil
}

// keepsCaches follows the rule for a run's cache: strict starts clean, and an encrypted record leaves nothing readable.
func (b *build) keepsCaches() bool {
	return b.policy.Level != policy.Strict && len(b.policy.Audit.EncryptTo) == 0
}

func (m *mounts) takeCache(ctx context.Context, mount dockerfile.Mount, folder glassroom.BuildCache) error {
	b := m.b
	cache, err := b.images.TakeCacheFolder(ctx, b.key("mount", mount.ID), !b.keepsCaches() || b.NoCache && !b.emptied[mount.ID])
	if err != nil {
		return fmt.Errorf("open the cache for %s: %w", mount.Target, err)
	}
	b.emptied[mount.ID], folder.Source = true, cache.Dir()
	m.caches, m.folders = append(m.caches, cache), append(m.folders, folder)
	return nil
}

// keepCaches keeps nothing of a run that had to be ended, whose files may be half written, nor a cache that is full.
func (m *mounts) keepCaches(result glassroom.Result) (err error) {
	isFull := func(e audit.Event) bool { return e.Rule == "limits.disk" }
	if !m.b.keepsCaches() || result.Reason != "" || slices.ContainsFunc(result.Blocked, isFull) {
		return nil
	}
	for _, cache := range m.caches {
		err = errors.Join(err, cache.Keep())
	}
	m.caches = nil
	return err
}

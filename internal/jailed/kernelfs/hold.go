package kernelfs

import (
	"maps"
	"slices"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// Flush has the server know all that a paused sandbox has written to a share, and all that it has closed.
func Flush(ctx context.Context, share *vfs.Filesystem) error {
	fs := share.Impl().(*filesystem)
	err := fs.Sync(ctx)
	fs.begin()
	defer fs.end(ctx)
	_ = fs.call(&filewire.Request{Op: filewire.Close}) // which cannot fail
	return err
}

// Hold keeps the kernel from a share while the host changes its layer, which no inotify reports. release
// forgets all that is cached of it, and tells the sandbox's watchers what has changed.
func Hold(ctx context.Context, share *vfs.Filesystem) (release func()) {
	fs := share.Impl().(*filesystem)
	fs.begin()
	return func() {
		defer fs.end(ctx)
		fs.began, fs.root.seen, fs.layerChanged = fs.clock+1, 0, true
		fs.root.distrust()
		for _, d := range slices.Collect(maps.Keys(fs.listening)) {
			if !d.gone.Load() {
				d.look()
			}
		}
		fs.layerChanged = false
	}
}

package wasm

import (
	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// buildRoot enters a root that contains only what the module may have, so that a
// runtime which is taken over finds no more. It has no /proc and no program.
func buildRoot(jail *jailed.Jail, s *setup.Wasm) (*codeFolder, error) {
	builder, err := jail.OpenRoot(&s.Root)
	if err != nil {
		return nil, err
	}
	placements, err := jailed.Devices("null", "zero", "urandom")
	if err != nil {
		return nil, err
	}
	for _, folder := range wall.ScratchFolders {
		mount, err := fsmount.Tmpfs(s.Limits.Scratch, "1777", fsmount.NoExec)
		if err != nil {
			return nil, err
		}
		placements = append(placements, jailed.Placement{Mount: mount, Target: folder})
	}
	shared, err := jail.MountShares(builder, s.Shares, true)
	if err != nil {
		return nil, err
	}
	if err := builder.Enter(append(placements, shared...)); err != nil {
		return nil, err
	}
	if err := builder.Restrict(s.Shares); err != nil {
		return nil, err
	}
	codeFolder, err := openCodeFolder()
	if err != nil {
		return nil, err
	}
	return codeFolder, builder.Finish()
}
